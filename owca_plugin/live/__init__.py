"""Faces as they arrive: tracking, `watch`, `Gate` and `owca serve`."""
