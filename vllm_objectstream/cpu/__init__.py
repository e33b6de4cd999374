"""Runs vLLM's CUDA wheel on a machine with no accelerator. Nothing else imports this."""
