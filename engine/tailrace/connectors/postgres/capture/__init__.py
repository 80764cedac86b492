"""A table's changes as a source, by logical replication."""
