"""The client-facing APIs. Only this package knows their field names."""
