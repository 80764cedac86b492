"""Everyday PySpark streaming jobs, the same files on Spark and under `tailrace submit`."""
