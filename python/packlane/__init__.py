"""Compiles quantized GGUF models without unpacking their weights, and runs them on IREE."""
