"""Images in requests: fetched, checked and measured before a worker sees them."""
