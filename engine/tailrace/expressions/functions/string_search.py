"""Finding one string in another, and cutting there."""

from functools import partial

from tailrace.datatypes import BINARY, BOOLEAN, INT, STRING
from tailrace.errors import QueryError
from tailrace.expressions import nullability
from tailrace.expressions.coercion import coerce
from tailrace.expressions.functions.binary import bytewise
from tailrace.expressions.functions.registry import function, row_by_row, simple
from tailrace.expressions.tree import Expr, Literal, call, literal, null_if_any_null, raises

simple(
    "locate position",
    [STRING, STRING, INT],
    INT,
    "CASE WHEN $2 IS NULL THEN 0 WHEN $0 IS NULL OR $1 IS NULL THEN NULL WHEN $2 < 1 THEN 0 "
    "WHEN $0 = '' THEN 1 ELSE coalesce(nullif(strpos(substr($1, $2), $0), 0) + $2 - 1, 0) END",
    defaults=(1,),
)
simple(
    "split_part",
    [STRING, STRING, INT],
    STRING,
    "CASE WHEN $0 IS NULL OR $1 IS NULL OR $2 IS NULL THEN NULL WHEN $2 = 0 THEN "
    + raises("INVALID_INDEX_OF_ZERO", "'split_part counts from 1, or back from -1.'")
    + " WHEN $1 = '' THEN CASE WHEN $2 IN (1, -1) THEN $0 ELSE '' END "
    "ELSE split_part($0, $1, $2) END",
)
simple(
    "find_in_set",
    [STRING, STRING],
    INT,
    "CASE WHEN $0 IS NOT NULL AND $1 IS NOT NULL THEN "
    "coalesce(list_position(string_split($1, ','), $0), 0) END",
)


def _holds(test: str, text: Expr, part: Expr) -> Expr:
    if text.type == part.type == BINARY:
        return bytewise(partial(_holds, test), text, part)
    return call(BOOLEAN, f"{test}($0, $1)", coerce(text, STRING), coerce(part, STRING))


function("startswith", nullable=nullability.if_any_is)(partial(_holds, "starts_with"))
function("endswith", nullable=nullability.if_any_is)(partial(_holds, "ends_with"))
function("contains", nullable=nullability.if_any_is)(partial(_holds, "contains"))


def _instr_name(*parts: str) -> str:
    return f"instr({', '.join(parts)}{', 1' if len(parts) == 3 else ''})"


@function("instr", shown=_instr_name, nullable=nullability.if_any_is)
def instr(text: Expr, part: Expr, start: Expr | None = None, nth: Expr | None = None) -> Expr:
    text, part = coerce(text, STRING), coerce(part, STRING)
    if start is None:
        return call(INT, "strpos($0, $1)", text, part)
    numbers = coerce(start, INT), coerce(nth or literal(1), INT)
    return row_by_row(INT, _instr, text, part, *numbers, note="instr with a start")


def _instr(text: str, part: str, start: int, nth: int) -> int:
    if nth < 1:
        raise QueryError("[INVALID_PARAMETER_VALUE] instr counts occurrences from 1.")
    if not part or not start:
        return int(not part)
    origin = start - 1 if start > 0 else len(text) + start
    return _find(text, part, origin, nth if start > 0 else -nth) + 1


def _find(text: str, part: str, origin: int, nth: int) -> int:
    """The nth occurrence from the origin, backwards if negative, or -1. They may overlap."""
    found = -1
    for _ in range(abs(nth)):
        found = text.find(part, origin) if nth > 0 else text.rfind(part, 0, origin + len(part))
        if origin < 0 or found < 0:
            return -1
        origin = found + (1 if nth > 0 else -1)
    return found


@function("substring_index", nullable=nullability.if_any_is)
def up_to_delimiter(text: Expr, delimiter: Expr, count: Expr) -> Expr:
    args = coerce(text, STRING), coerce(delimiter, STRING), coerce(count, INT)
    fast = null_if_any_null(
        STRING,
        "CASE WHEN $2 = 0 OR $1 = '' THEN '' WHEN $2 > 0 THEN "
        "concat_ws($1, string_split($0, $1)[:$2]) "
        "ELSE concat_ws($1, string_split($0, $1)[$2:]) END",
        *args,
    )
    mark = args[1].value if isinstance(args[1], Literal) else None
    if mark and isinstance(count, Literal) and count.value == 1:  # `split_part` splits all of it.
        first = "CASE WHEN instr($0, $1) > 0 THEN left($0, instr($0, $1) - 1) ELSE $0 END"
        return call(STRING, first, *args[:2])
    if mark and mark[:1] not in mark[1:] and isinstance(count, Literal) and count.value == -1:
        return null_if_any_null(STRING, "split_part($0, $1, $2)", *args)
    if mark is not None and mark[:1] not in mark[1:]:
        return fast
    note = "substring_index, for a delimiter that may overlap itself"
    slow = row_by_row(STRING, _up_to_delimiter, *args, note=note)
    template = "CASE WHEN $1 <> 0 AND $0 <> '' AND contains($0[2:], $0[1]) THEN $2 ELSE $3 END"
    return call(STRING, template, *args[1:], slow, fast, lazy=True)


def _up_to_delimiter(text: str, delimiter: str, count: int) -> str:
    found = _find(text, delimiter, 0 if count > 0 else len(text), count)
    return text if found < 0 else text[:found] if count > 0 else text[found + len(delimiter) :]
