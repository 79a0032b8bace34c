"""The server: APIs in front, engines behind, and one pipeline between them."""
