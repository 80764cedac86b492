"""Debezium's change events, as rows with the hidden columns of `datatypes.changes`."""
