"""Where answers are kept: in memory, in a cache on disk or in PostgreSQL, or in a recording."""
