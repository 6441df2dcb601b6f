"""Decodes videos, and finds the faces in their frames."""
