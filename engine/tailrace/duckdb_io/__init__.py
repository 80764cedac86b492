"""The DuckDB connection that runs statements over Arrow tables."""
