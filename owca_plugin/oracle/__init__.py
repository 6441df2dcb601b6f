"""Meters the requests of the algorithms: bound, then store, then budget, then provider."""
