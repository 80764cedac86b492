"""The logical plan."""
