"""Token ids in, events out; and grammars for those ids. A plain library: no network, no async."""
