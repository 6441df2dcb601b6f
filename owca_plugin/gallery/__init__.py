"""Known people and stored photos: `Gallery`, `identify`, `audit` and `forget`."""
