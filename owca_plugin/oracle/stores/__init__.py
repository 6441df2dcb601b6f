"""Where answers are kept: the cache and recordings."""
