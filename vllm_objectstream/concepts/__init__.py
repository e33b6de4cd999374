"""REVU's external memory of objects and actions: names that the model never learned."""
