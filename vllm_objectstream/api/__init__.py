"""The HTTP routes under `/v1/streams`."""
