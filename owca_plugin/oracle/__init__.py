"""The oracle, which answers algorithms: bound, then store, then caps, then provider."""
