"""The workers that serve a model, and their state."""
