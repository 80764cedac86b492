"""Running a user's PySpark program, unchanged, in this process."""
