"""Planning MERGE, UPDATE and DELETE, for any table format."""
