"""From arrays of what a writer's schema gives to arrays of the declared types."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Type
from tailrace.formats.avro.schemas import AvroType, InvalidSchema
from tailrace.formats.by_column import array_of, bytes_of, validity

Convert = Callable[[pa.Array], pa.Array]
"""Raises one of MISMATCH_ERRORS for a value that does not fit."""
MISMATCH_ERRORS = (pa.ArrowInvalid, OverflowError)
_DECIMAL_BYTES = 16


def scalars(shape: AvroType, target: Type, path: str) -> Convert:
    source = shape.type
    if source.is_timestamp and target.is_timestamp:
        unit_us = pa.scalar(shape.unit_us, pa.int64())
        return lambda values: pc.multiply_checked(values, unit_us).cast(target.arrow())
    if source.kind == target.kind == "decimal":
        return lambda values: _decimals(values, source).cast(target.arrow())
    if source.is_integer and target.kind == "decimal":
        return lambda values: values.cast(pa.decimal128(19)).cast(target.arrow())
    if source.is_integer and target.is_float:
        return lambda values: values.cast(target.arrow(), safe=False)
    if not source.is_nested and (
        source == target
        or {source, target} == {dt.STRING, dt.BINARY}
        or (source, target) == (dt.FLOAT, dt.DOUBLE)
        or (pa.types.is_integer(shape.raw) and target.is_integer)
    ):
        return lambda values: values.cast(target.arrow())
    raise InvalidSchema(f"has {path} as {source}, which cannot be read as {target}")


def nulls(target: Type, values: pa.Array) -> pa.Array:
    return pa.nulls(len(values), target.arrow())


def repeated(one: pa.Array, values: pa.Array) -> pa.Array:
    return one.take(np.zeros(len(values), np.int32))


def only_nulls(why: str, target: Type, values: pa.Array) -> pa.Array:
    if values.null_count < len(values):
        raise pa.ArrowInvalid(why)
    return nulls(target, values)


def no_nulls(convert: Convert, values: pa.Array) -> pa.Array:
    if values.null_count:
        raise pa.ArrowInvalid("a value is null")
    return convert(values)


def of_field(name: str, convert: Convert) -> Convert:
    return lambda values: convert(pc.struct_field(values, [name]))


def structs(members: Sequence[Convert], target: Type, values: pa.Array) -> pa.Array:
    columns = [member(values) for member in members]
    return pa.StructArray.from_arrays(columns, fields=list(target.arrow()), mask=values.is_null())


def lists(convert: Convert, target: Type, values: pa.Array) -> pa.Array:
    items, common = convert(values.values), {"type": target.arrow(), "mask": values.is_null()}
    if target.kind == "array":
        return pa.ListArray.from_arrays(values.offsets, items, **common)
    keys, entries = items.flatten()
    owned = pa.table({"row": pc.list_parent_indices(values), "key": keys})
    if owned.group_by(["row", "key"], use_threads=False).aggregate([]).num_rows < len(keys):
        raise pa.ArrowInvalid("a map has the same key twice")
    return pa.MapArray.from_arrays(values.offsets, keys, entries, **common)


def unions(branches: Sequence[Convert], values: pa.Array) -> pa.Array:
    """The values are structs, with a field for each branch."""
    return _merged(branches, values.flatten())


def skipping_nulls(convert: Convert) -> Convert:
    return lambda values: _merged([convert], [values]) if values.null_count else convert(values)


def symbols(known: Sequence[str], default: str | None, convert: Convert) -> Convert:
    """Other symbols become the default. With none, they do not fit."""
    return partial(_symbols, pa.array(known, pa.binary()), default, convert)


def _symbols(known: pa.Array, default: str | None, convert: Convert, values: pa.Array) -> pa.Array:
    is_known = pc.or_(pc.is_in(values, known), values.is_null())
    if default is None and is_known.false_count:
        raise pa.ArrowInvalid("an enum has no such symbol")
    return convert(pc.if_else(is_known, values, pa.scalar(default, pa.binary())))


def _merged(branches: Sequence[Convert], arrays: Sequence[pa.Array]) -> pa.Array:
    """At most one of the arrays has a value in each place."""
    places, pieces, count = np.full(len(arrays[0]), -1), [], 0
    for convert, values in zip(branches, arrays, strict=True):
        own = np.flatnonzero(values.is_valid().to_numpy(zero_copy_only=False))
        places[own] = np.arange(count, count := count + len(own))
        pieces.append(convert(values.take(own)))
    return pa.concat_arrays(pieces).take(pa.array(places, mask=places < 0))


def _decimals(values: pa.Array, kind: Type) -> pa.Array:
    """They are written with the highest byte first, and in as few bytes as they need."""
    (data, ends), is_valid = bytes_of(values), validity(values)
    sizes = np.where(is_valid, np.diff(ends), 0)
    if (longest := sizes.max(initial=0)) > _DECIMAL_BYTES:
        numbers = (int.from_bytes(each or b"", signed=True) for each in values.to_pylist())
        whole = [number.to_bytes(_DECIMAL_BYTES, signed=True) for number in numbers]
        return _decimals(pa.array(whole, pa.binary(), mask=~is_valid), kind)
    words, filled = np.zeros((len(values), _DECIMAL_BYTES), np.uint8), np.flatnonzero(sizes)
    words[filled[data[ends[filled]] >= 0x80]] = 0xFF
    for place in range(longest):
        rows = np.flatnonzero(sizes > place)
        words[rows, place] = data[ends[rows + 1] - 1 - place]
    decimals = array_of(kind.arrow(), is_valid, words)
    decimals.validate(full=True)
    return decimals
