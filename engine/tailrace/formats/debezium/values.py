"""A row's values, from the forms that Debezium gives them to the declared types."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Field, Type
from tailrace.errors import excerpt
from tailrace.formats.by_column import array_of, validity
from tailrace.formats.debezium.decimals import to_number
from tailrace.formats.debezium.encodings import Encoding, Group, Hint
from tailrace.formats.debezium.placeholders import is_placeholder
from tailrace.formats.debezium.times import to_time
from tailrace.formats.decoding import Request
from tailrace.formats.pieces import items_of

Problems = dict[int, str]


def raw_fields(encoding: Encoding, group: Group, fields: Sequence[Field]) -> list[Field]:
    def raw(hint: Hint, kind: Type) -> Type:
        if kind.kind == "array":
            return dt.array_of(raw(hint.items or Hint(), kind.element))
        return encoding.raw_type(hint) if hint.needs_converting(kind) else kind

    return [Field(f.name, raw(group.hints.get(f.name.lower(), Hint()), f.type)) for f in fields]


def decoded(
    encoding: Encoding, group: Group, fields: Sequence[Field], problems: Problems
) -> tuple[Group, list[pa.Array]]:
    """The group of the rows, and their columns."""
    found = encoding.decode(tuple(fields), group.records)
    problems |= {int(group.places[each.index]): each.reason for each in found.rejects}
    if not np.array_equal(found.origins, np.arange(len(group.places))):
        group = Group(group.places[found.origins], group.records.take(found.origins), group.hints)
    return group, [each.combine_chunks() for each in found.table.columns]


def converted(
    request: Request,
    group: Group,
    raws: dict[Field, pa.Array],
    counts: np.ndarray,
    faults: Problems,
) -> dict[Field, pa.Array]:
    """A value that does not fit is a fault only in the rows where it `counts`."""
    columns = {}
    for field, raw in raws.items():
        hint = group.hints.get(field.name.lower(), Hint())
        columns[field], misfits = _column(request, group, field, hint, raw, np.arange(len(raw)))
        if len(misfits):
            misfits = misfits[counts[misfits] & ~is_placeholder(raw)[misfits]]
        for row in misfits.tolist():
            shown = excerpt(str(raw[row].as_py()))
            faults.setdefault(row, f"{field.name} is {shown}, {_advice(field.type, hint)}")
    return columns


def _column(
    request: Request, group: Group, field: Field, hint: Hint, raw: pa.Array, rows: np.ndarray
) -> tuple[pa.Array, np.ndarray]:
    """The values, and the rows of those that do not fit. `rows` has each value's row."""
    kind, options = field.type, request.debezium
    assert options
    if kind.kind == "array":
        (offsets, items), inner = items_of(raw), Field(field.name, kind.element)
        rows = np.repeat(rows, np.diff(offsets))
        items, misfits = _column(request, group, inner, hint.items or Hint(), items, rows)
        return array_of(kind.arrow(), validity(raw), offsets, children=[items]), misfits
    if not hint.needs_converting(kind):
        return raw, rows[:0]
    if kind.is_numeric or kind == dt.STRING:
        are_bare = partial(_are_bare, group.records, field.name, rows)
        values = to_number(raw, hint, kind, options.decimal_handling_mode, are_bare)
    elif hint.name.endswith("Decimal") or raw.type == pa.binary() or pa.types.is_struct(raw.type):
        values = pa.nulls(len(raw), kind.arrow())
    else:
        units = {name.lower(): unit for name, unit in options.time_units.items()}
        values = to_time(raw, hint, kind, units.get(field.name.lower()), request.zone)
    return values, rows[validity(raw) & ~validity(values)]


def _are_bare(records: pa.Array, name: str, rows: np.ndarray) -> np.ndarray:
    number = rf'(?i)"\Q{name}\E"\s*:[\s\[]*(null[\s,]*)*-?\d'
    return np.asarray(pc.match_substring_regex(records, number).take(rows))


def _advice(kind: Type, hint: Hint) -> str:
    own = kind.element if kind.kind == "array" else kind
    if hint.stored or not (own.is_timestamp or own.kind == "decimal"):
        return f"which does not fit {kind}"
    option = "timeUnits" if own.is_timestamp else "decimalHandlingMode"
    return f"which does not fit {kind}, or can be read in two ways. For that, set debezium.{option}"
