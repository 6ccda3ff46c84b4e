"""From data to a pipeline that loads it."""
