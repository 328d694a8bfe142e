"""Internal: turns a float graph into one with quantized types."""
