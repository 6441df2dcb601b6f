"""The guide's free work: vectors that count their distances, neighbours and thresholds."""
