"""Columns, from the text by which a checkpoint describes its state: `sum(t.v) as bigint`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count

from tailrace import datatypes as dt
from tailrace.datatypes.ddl import parse_type
from tailrace.datatypes.terms import Term
from tailrace.errors import QueryError
from tailrace.expressions.tree import Column, Expr, Spelling
from tailrace.planner.physical.stateful.builder import described

EVENT_TIME = " (event time)"
WINDOW = dt.struct_of(dt.Field(name, dt.TIMESTAMP) for name in ("start", "end"))
_TYPE = re.compile(
    r"(?P<nested>array|map|struct)<|(?P<leaf>(?:void|boolean|\w*int|float|double|decimal|string"
    r"|binary|date|time\w*|variant|geo\w+|interval[a-z ]*)(?:\([\w,]+\))?)(?=[,>]|$)"
)
_NAME = re.compile(rf"(.*?):(?={_TYPE.pattern})", re.DOTALL)
_ODD_LEAVES = {"void": dt.VOID, "interval": dt.CALENDAR_INTERVAL}


def column_of(spelled: str) -> Column | None:
    """None if the type cannot be read back, which takes a struct with very odd names."""
    whole = spelled.removesuffix(EVENT_TIME)
    origin, _, text = whole.rpartition(" as ")
    with suppress(QueryError):
        kind, rest = _type(text)
        if origin and not rest:
            return stored_column(origin, kind)
    return stored_column(whole, WINDOW) if re.match(r"(session_)?window\(", whole) else None


def stored_column(origin: str, kind: dt.Type) -> Column:
    return Column(type=kind, name=origin, spelling=Spelling(origin, Term.column(origin)))


def name_of(value: Expr, names: Mapping[str, str]) -> str:
    """The query's own name, if it was recorded. Otherwise the one that Spark gives."""
    origin = value.spelling.origin
    if window := re.fullmatch(r"((session_)?window)\(.*\)", origin):
        return window[1]
    if origin.startswith("grouping sets "):
        return "grouping_id"
    if recorded := names.get(described(value)):
        return recorded
    if re.fullmatch(r"[^\W\d][\w-]*(\.[^.()]+)+", origin):
        return origin.rpartition(".")[2]
    return re.sub(r"('[^']*')|(?<![\w.])[^\W\d]\w*\.(?=[^\W\d])", r"\1", origin)


def distinct(names: Iterable[str]) -> Iterator[str]:
    """A name that is taken gets a number."""
    taken: set[str] = set()
    for name in names:
        numbered = (f"{name}_{n}" if n > 1 else name for n in count(1))
        yield (free := next(each for each in numbered if each.lower() not in taken))
        taken.add(free.lower())


def _type(text: str) -> tuple[dt.Type, str]:
    """The type that the text starts with, and the rest. Fields' names are not quoted in it."""
    if not (found := _TYPE.match(text)):
        raise QueryError(text)
    rest, fields = text[found.end() :], list[dt.Field]()
    if leaf := found["leaf"]:
        if shape := re.fullmatch(r"(geo\w+)\((?:(\d+)|any)\)", leaf):
            return dt.Type(shape[1], int(shape[2] or dt.ANY_SRID)), rest
        return _ODD_LEAVES.get(leaf) or parse_type(leaf, computed=True), rest
    while not rest.startswith(">"):
        rest, name = rest.removeprefix(","), ""
        if found["nested"] == "struct" and (named := _NAME.match(rest)):
            rest, name = rest[named.end() :], named[1]
        kind, rest = _type(rest)
        fields.append(dt.Field(name or f"col{len(fields) + 1}", kind))
    if found["nested"] == "struct":
        return dt.struct_of(fields), rest[1:]
    parts = [field.type for field in fields]
    return dt.array_of(*parts) if found["nested"] == "array" else dt.map_of(*parts), rest[1:]
