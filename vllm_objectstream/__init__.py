"""Chat with live and long video on stock vLLM: `vllm serve MODEL --plugin objectstream`."""
