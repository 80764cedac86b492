"""Running MERGE, UPDATE and DELETE, for any table format."""

from tailrace.spark.connect.row_changes.running import Target, change_rows, opener

__all__ = ["Target", "change_rows", "opener"]
