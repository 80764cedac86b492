"""Lowering a logical plan to DuckDB statements and the steps of a dataflow."""
