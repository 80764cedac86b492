"""Cassandra as a keyed sink."""
