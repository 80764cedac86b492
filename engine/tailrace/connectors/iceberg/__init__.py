"""Apache Iceberg tables: a source, a static table, a sink, and catalogs."""
