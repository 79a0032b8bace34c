"""What outlives a request: stored responses, and remembered turns."""
