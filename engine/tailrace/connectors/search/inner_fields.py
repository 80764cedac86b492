"""An option may name a field inside a column, by a path with dots. It then counts as a column."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.connectors.columns import evaluate, find_name
from tailrace.datatypes import Field

Extract = Callable[[pa.Table], pa.ChunkedArray]


def inner_fields(
    names: Iterable[str], columns: Sequence[Field], document: str | None
) -> dict[Field, Extract]:
    """A name that is no column is a field of a struct, or else of the JSON in `document`."""
    known, found = [column.name for column in columns], dict[Field, Extract]()
    for name in (name for name in names if not find_name(name, known)):
        if located := _in_struct(name.split("."), columns):
            kind, (first, *steps) = located
            found[Field(name, kind)] = partial(_of_struct, known[first], steps)
        elif column := document and find_name(document, known):
            found[Field(name, dt.STRING)] = partial(_of_json, column, name.split("."))
    return found


def _in_struct(path: Sequence[str], columns: Sequence[Field]) -> tuple[dt.Type, list[int]] | None:
    kind, steps = dt.struct_of(columns), []
    for step in path:
        names = [each.name for each in kind.fields] if kind.kind == "struct" else []
        if not (name := find_name(step, names)):
            return None
        steps.append(names.index(name))
        kind = kind.fields[steps[-1]].type
    return kind, steps


def _of_struct(column: str, steps: list[int], rows: pa.Table) -> pa.ChunkedArray:
    return pc.struct_field(rows[column], steps)


def _of_json(column: str, path: Sequence[str], rows: pa.Table) -> pa.ChunkedArray:
    pointer = "".join("/" + step.replace("~", "~0").replace("/", "~1") for step in path)
    literal = pointer.replace("'", "''")
    extract = f"CASE WHEN json_valid(v) THEN json_extract_string(v, '{literal}') END"
    return evaluate(extract, pa.table({"v": rows[column]}))[0]
