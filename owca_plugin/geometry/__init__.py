"""Distances between vectors, and the search for the nearest ones."""
