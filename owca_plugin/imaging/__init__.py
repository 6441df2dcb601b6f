"""Decoding, alignment and quality."""
