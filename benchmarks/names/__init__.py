"""Does the model use the names that it is taught? `docs/names.md` has the method."""
