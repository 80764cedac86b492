"""How a sink evaluates SQL that its table keeps, such as a constraint, with Spark's meaning."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyarrow as pa

from tailrace.datatypes import Field


class RowExpression(NamedTuple):
    uses: Sequence[Field]
    evaluate: Callable[[pa.Table], pa.ChunkedArray]
    """The rows must have the columns that it uses."""


CompileExpression = Callable[[str, tuple[Field, ...], Field], RowExpression]
"""It takes the SQL, the table's columns, and the result's type with its name for messages."""
