"""VARIANT values. In a column they are in Spark's binary encoding, and in Python they are trees:
None, bool, int, Decimal, float, float32, str, bytes, UUID, Moment, list and dict."""

from typing import NamedTuple

from tailrace.datatypes import Type
from tailrace.errors import QueryError

MAX_DEPTH = 200
MAX_BYTES = 16 << 20


class Temporal(NamedTuple):
    type: Type
    number: int
    """Days or microseconds since 1970."""


class VariantTooLarge(QueryError):
    def __init__(self) -> None:
        super().__init__(
            f"[VARIANT_SIZE_LIMIT] A VARIANT may take {MAX_BYTES >> 20} MiB, and nest {MAX_DEPTH} "
            "levels deep. Keep such a value as a STRING."
        )
