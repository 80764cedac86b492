"""Ruling out the files of a table by `Request.limits`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.mutable.protocol import Bounds, Mask
from tailrace.connectors.mutable.skipping import may_hold

_TESTS = {"<": pc.less, "<=": pc.less_equal, ">": pc.greater, ">=": pc.greater_equal}


def may_compare(bounds: Bounds, op: str, constants: Sequence[Any]) -> Mask:
    """Which files may have a value for which the comparison is true."""
    kind = bounds.lower.type
    values = pa.array(constants, pa.int64() if pa.types.is_integer(kind) else kind)
    if op == "=":
        return may_hold(bounds, pa.chunked_array([values]), matches_null=False)
    nearest = bounds.lower if "<" in op else bounds.upper
    return np.asarray(_TESTS[op](nearest, values[0]).fill_null(True))
