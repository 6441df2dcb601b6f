"""Distances between vectors, the search for the nearest ones, and boxes in a picture."""
