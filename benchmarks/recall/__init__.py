"""Does the model recall what a stream showed? `docs/accuracy.md` has the method."""
