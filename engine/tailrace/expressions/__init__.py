"""Typed expressions, casts and Spark's functions."""
