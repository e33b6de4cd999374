"""A video's life in the server: ingest order, snapshots, limits and caches."""
