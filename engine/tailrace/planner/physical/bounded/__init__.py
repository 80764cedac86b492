"""Cutting a large plan over static rows into tasks.

Planning is adaptive, as in Spark. The stages below a shuffle run first, and the size of their
output decides how a join runs and how many tasks follow. Partitions have an order, and a shuffle
keeps the order of each key's rows, so `first`, `dropDuplicates` and `LIMIT` pick the same rows as
they do in one process.
"""
