"""Changing the rows of a table whose files never change, such as Delta Lake's or Iceberg's."""
