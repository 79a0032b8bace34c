"""The inference engines' token-in protocols. Only this package names an engine."""
