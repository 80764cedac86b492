"""Reads all the constant paths of a variant in one call."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import pyarrow as pa

from tailrace.datatypes import Field, Type, struct_of
from tailrace.expressions.decoding import Decoder


@dataclass(frozen=True)
class PathRead:
    field: Field
    """Its name tells it from other reads."""
    function: Callable[..., pa.Array]
    constants: tuple[object, ...]
    """Passed before the variants."""


@dataclass(frozen=True, kw_only=True)
class VariantReader(Decoder):
    reads: tuple[PathRead, ...]
    zone: str
    is_light: bool = True

    @classmethod
    def of(cls, read: PathRead, zone: str, *, may_fail: bool) -> Self:
        return cls(result=struct_of([read.field]), reads=(read,), zone=zone, may_fail=may_fail)

    @property
    def family(self) -> Hashable:
        return VariantReader, self.zone

    def merged(self, other: Self) -> Self:
        return self._reading(*dict.fromkeys(self.reads + other.reads))

    def narrowed(self, kind: Type) -> Self:
        names = {field.name for field in kind.fields}
        return self._reading(*(read for read in self.reads if read.field.name in names))

    def decode(self, records: pa.Array) -> pa.Array:
        columns = [
            read.function(*read.constants, records).view(field.type)
            for read, field in zip(self.reads, self._layout, strict=True)
        ]
        return pa.StructArray.from_arrays(columns, type=self._layout)

    @cached_property
    def _layout(self) -> pa.StructType:
        return self.result.arrow()

    def _reading(self, *reads: PathRead) -> Self:
        return replace(self, reads=reads, result=struct_of(read.field for read in reads))
