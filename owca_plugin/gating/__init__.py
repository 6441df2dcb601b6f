"""Keeps a recognition backend from hearing of the same face again and again."""
