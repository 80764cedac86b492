"""RDDs: their lineage on the driver, and their partitions on the executors."""
