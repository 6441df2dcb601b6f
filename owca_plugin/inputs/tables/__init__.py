"""Tables of points or embeddings, in files or in memory."""
