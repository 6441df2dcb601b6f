"""Measuring results, choosing thresholds, and reproducing the two papers."""
