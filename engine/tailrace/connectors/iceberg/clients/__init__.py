"""Clients for the kinds of Iceberg catalog. Each module has a `Client`."""
