"""Providers and detectors that run on this machine."""
