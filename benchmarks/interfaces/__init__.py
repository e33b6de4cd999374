"""Each interface and feature, timed against what the encoder and prefill alone cost."""
