"""Spark's Python APIs on this engine: Spark Connect, UDFs, DStreams and classic PySpark."""
