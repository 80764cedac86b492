"""The runtime of `tailrace migrate`, which notes the queries that a job would start."""

from tailrace.driver.startup.launch import Launch
from tailrace.planner.logical.nodes import Node
from tailrace.spark.connect.dry_run import DryRuntime


class Survey(DryRuntime):
    def __init__(self) -> None:
        super().__init__()
        self.queries: list[tuple[Launch, Node]] = []
        """Each has its plan as the job wrote it."""
