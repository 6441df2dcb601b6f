"""Where a `Gallery` keeps its faces: in memory, in a folder or in PostgreSQL."""
