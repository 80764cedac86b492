"""From each stateful node of a plan to its operator, and the statements that it runs."""
