"""Calls that decode a text or bytes, such as `from_json`.

The planner runs them on Arrow's columns, outside statements, and only for the fields in use. Where
it cannot, as in a lambda, DuckDB calls them as it does any kernel.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from tailrace.datatypes import Type, struct_of, utf8
from tailrace.duckdb_io.kernels import Kernel
from tailrace.expressions.escapes import bytes_behind
from tailrace.expressions.tree import Call, Expr

Wanted = tuple[tuple[str, tuple[str, ...]], ...]
"""Names of STRING fields, each with the values of which a row must have one to be of any use."""


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """From a column of records to a column of values. Equal decoders give equal answers."""

    result: Type
    may_fail: bool = False
    """If so, it is given only the rows that Spark would decode."""
    note: str = ""
    """If it works row by row: when it does, for `explain`."""
    is_light: bool = False
    """Whether it is too quick to be worth ending a statement for."""

    def decode(self, records: pa.Array) -> pa.Array:
        """A value for each record, of which none is null.

        A decoder of text gets strings that may hold escapes, or the bytes that were cast to them.
        """
        raise NotImplementedError

    def select(self, records: pa.Array, wanted: Wanted) -> tuple[pa.Array, np.ndarray | None]:
        """As `decode`, but it may leave out unwanted records. It then says which it kept."""
        return self.decode(records), None

    def narrowed(self, kind: Type) -> Self:
        """A decoder that may spare the work on other fields than these, if no answer changes.

        `kind` is the result, less some fields of its structs at any depth."""
        return self

    @property
    def family(self) -> Hashable:
        """Decoders of one family can be `merged`, unless it is None or they may fail."""
        return None

    def merged(self, other: Self) -> Self:
        """A decoder whose result is a struct with the fields of both. Their names identify them."""
        fields = dict.fromkeys([*self.result.fields, *other.result.fields])
        return replace(self, result=struct_of(fields), note=self.note or other.note)


@dataclass(frozen=True, kw_only=True)
class DecodeCall(Call):
    decoder: Decoder

    def using(self, decoder: Decoder, records: Expr) -> "DecodeCall":
        return replace(decoded(decoder, records), spelling=self.spelling, escapes=self.escapes)


def decoded(decoder: Decoder, records: Expr) -> DecodeCall:
    """Null for a null record."""
    records = bytes_behind(records) or records
    return DecodeCall(
        type=decoder.result,
        template="$kernel($0)",
        args=(records,),
        kernel=Kernel(_each, (decoder,), (records.type,), decoder.result, decoder.note),
        decoder=decoder,
        safe=not decoder.may_fail,
        escapes=False,
    )


def decode_rows(
    decoder: Decoder, records: pa.Array, wanted: Wanted = ()
) -> tuple[pa.Array, np.ndarray | None]:
    """The values, and which records they stand for unless that is all of them."""
    if records.null_count == len(records):
        return pa.nulls(len(records), decoder.result.arrow()), None
    present = records.drop_null() if records.null_count else records
    values, kept = decoder.select(present, wanted) if wanted else (decoder.decode(present), None)
    if not records.null_count:
        return values, kept
    is_valid = np.asarray(records.is_valid())
    if kept is not None:  # A null record has no wanted value.
        return values, np.flatnonzero(is_valid)[kept]
    return values.take(pa.array(np.cumsum(is_valid) - 1, mask=~is_valid)), None


def as_bytes(texts: pa.Array) -> pa.Array:
    """What a decoder of text is given, as the bytes that Spark's strings hold."""
    return utf8.unescaped(texts).view(pa.binary()) if texts.type == pa.string() else texts


def as_valid_text(texts: pa.Array) -> pa.Array:
    """The same, as the strings that Java makes of those bytes."""
    if texts.type == pa.string():
        return utf8.repaired(texts)
    return utf8.decoded(utf8.java_string, texts)


def java_strings(records: pa.Array) -> list[str]:
    return list(map(utf8.java_string, records.to_pylist()))


def _each(decoder: Decoder, records: pa.Array) -> pa.Array:
    return decode_rows(decoder, records)[0]
