"""A Spark Connect server, so that PySpark's own client plans queries for this engine."""
