"""A small CPU worker that `serve` runs by itself. It speaks vLLM's protocol."""
