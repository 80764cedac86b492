"""Apache DataSketches' byte layouts, as Spark's Java library writes them."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tailrace.errors import QueryError, requires_extra


def library() -> Any:
    with requires_extra("sketches"):
        import datasketches  # type: ignore[import-untyped]
    return datasketches


@contextmanager
def reading(family: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, RuntimeError, struct.error):
        raise QueryError(
            f"[{family.upper()}_INVALID_INPUT_SKETCH_BUFFER] These bytes are not such a sketch. "
            f"Give the result of a {family}_ function for the same type of value."
        ) from None


def expect(is_so: Any) -> None:
    if not is_so:
        raise ValueError
