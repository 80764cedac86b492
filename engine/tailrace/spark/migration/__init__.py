"""`tailrace migrate`: carries a job's queries over from Spark's checkpoints."""
