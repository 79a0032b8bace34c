"""Conversations in, token ids out. A plain library: no network and no async."""
