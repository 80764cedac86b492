"""Builds the operator, the statements and the state schema for each stateful node of a plan."""
