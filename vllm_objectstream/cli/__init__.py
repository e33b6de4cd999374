"""The `objectstream` command. It is a client, and imports neither torch nor vLLM."""
