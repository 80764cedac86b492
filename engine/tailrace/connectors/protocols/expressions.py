"""How a sink evaluates SQL that its table keeps, such as a constraint, with Spark's meaning."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from tailrace.datatypes import Field


class RowExpression(NamedTuple):
    uses: Sequence[Field]
    evaluate: Callable[[pa.Table], pa.ChunkedArray]
    """The rows must have the columns that it uses."""


class CompileExpression(Protocol):
    @property
    def zone(self) -> str:
        """The query's time zone."""

    def __call__(self, sql: str, fields: tuple[Field, ...], result: Field) -> RowExpression:
        """`fields` are the table's columns. The result's name is for messages."""
