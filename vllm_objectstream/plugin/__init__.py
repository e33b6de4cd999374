"""Everything that touches vLLM. `patches/README.md` lists each internal that it relies on."""
