"""The only way to a distance: block bound, store, budget, provider."""
