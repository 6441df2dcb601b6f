"""`owca serve`: a Gate in front of a CompreFace server."""
