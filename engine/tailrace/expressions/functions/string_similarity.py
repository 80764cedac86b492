"""String distances, soundex, luhn_check and mask."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.datatypes import BOOLEAN, DOUBLE, INT, STRING
from tailrace.errors import QueryError
from tailrace.expressions import nullability
from tailrace.expressions.coercion import coerce
from tailrace.expressions.functions.binary import only_text, spans
from tailrace.expressions.functions.registry import constant, function, row_by_row
from tailrace.expressions.text_casts import with_ascii_digits
from tailrace.expressions.tree import Expr, Literal, call, in_python

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_SOUNDS = "0123012H02245501262301H202"  # Vowels separate equal sounds. H and W do not.
_MASKED_KINDS = {"Lu": 0, "Ll": 1, "Nd": 2}


@function("luhn_check")
def luhn_check(text: Expr) -> Expr:
    template = (
        r"CASE WHEN regexp_full_match($0, '\d+') THEN list_sum(list_transform("
        "string_split(reverse($0), ''), lambda d, place: CAST(CASE WHEN place % 2 = 1 THEN d "
        "ELSE '0246813579'[ascii(d) - 47] END AS INTEGER))) % 10 = 0 "
        "WHEN $0 IS NOT NULL THEN false END"
    )
    return call(BOOLEAN, template, with_ascii_digits(coerce(text, STRING)))


@function("levenshtein", nullable=nullability.if_any_is)
def levenshtein(first: Expr, second: Expr, most: Expr | None = None) -> Expr:
    distance = call(INT, "levenshtein($0, $1)", coerce(first, STRING), coerce(second, STRING))
    if most is None:
        return distance
    return call(
        INT, "CASE WHEN $0 > $1 THEN -1 WHEN $0 <= $1 THEN $0 END", distance, coerce(most, INT)
    )


@function("jaro_winkler_similarity")
def jaro_winkler(first: Expr, second: Expr) -> Expr:
    texts = coerce(first, STRING), coerce(second, STRING)
    return row_by_row(DOUBLE, _jaro_winkler, *texts, note="jaro_winkler_similarity")


def _jaro_winkler(first: str, second: str) -> float:
    """Unlike DuckDB's, it counts UTF-16 units and rewards a common prefix however low the score."""
    if first == second:
        return 1.0
    units = (memoryview(text.encode("utf-16-le")).cast("H").tolist() for text in (first, second))
    short, long = sorted(units, key=len)
    reach = max(len(long) // 2 - 1, 0)
    matches: dict[int, int] = {}
    for place, unit in enumerate(short):
        nearby = range(max(place - reach, 0), min(place + reach + 1, len(long)))
        found = next((n for n in nearby if long[n] == unit and n not in matches), None)
        if found is not None:
            matches[found] = unit
    if not (count := len(matches)):
        return 0.0
    swaps = sum(long[n] != unit for n, unit in zip(sorted(matches), matches.values(), strict=True))
    jaro = (count / len(short) + count / len(long) + (count - swaps / 2) / count) / 3
    prefix = sum(short[:n] == long[:n] for n in range(1, min(len(short), 4) + 1))
    return jaro + 0.1 * prefix * (1 - jaro)


@function("soundex", nullable=nullability.if_any_is)
def soundex(text: Expr) -> Expr:
    text = only_text(text)
    letters = "upper(regexp_replace($0, '[^A-Za-z]', 'A', 'g'))"
    codes = f"translate({letters}, '{_LETTERS}', '{_SOUNDS}')"
    sounds = call(STRING, "$0[1] || replace($0[2:], 'H', '')", call(STRING, codes, text))
    merged = r"regexp_replace($0, '(1)+|(2)+|(3)+|(4)+|(5)+|(6)+', '\1\2\3\4\5\6', 'g')[2:]"
    template = (
        "CASE WHEN regexp_matches($0, '^[A-Za-z]') THEN "
        "upper($0[1]) || rpad(replace($1, '0', ''), 3, '0') ELSE $0 END"
    )
    return call(STRING, template, text, call(STRING, merged, sounds))


@function("mask", defaults=("X", "x", "n", None))
def mask(text: Expr, upper: Expr, lower: Expr, digit: Expr, other: Expr) -> Expr:
    marks = tuple(map(_mark, (upper, lower, digit, other)))
    return in_python(STRING, _masked, only_text(text), given=(marks,))


def _mark(given: Expr) -> str | None:
    if isinstance(given, Literal) and given.value is None:
        return None
    if len(mark := constant(given, str, "a mask character")) != 1:
        raise QueryError("each mask must be one character, or NULL to keep the original.")
    return str(mark)


def _masked(marks: tuple[str | None, ...], texts: pa.Array) -> pa.Array:
    data = texts.fill_null("")
    points = np.frombuffer(spans(data)[0].tobytes().decode().encode("utf-32-le"), np.uint32)
    distinct, places = np.unique(points, return_inverse=True)
    table = pa.array([_hidden(marks, chr(point)) for point in distinct.tolist()], pa.string())
    offsets = np.append(0, np.cumsum(pc.utf8_length(data).to_numpy())).astype(np.int32)
    return pc.binary_join(
        pa.ListArray.from_arrays(offsets, table.take(places), mask=texts.is_null()), ""
    )


def _hidden(marks: tuple[str | None, ...], character: str) -> str:
    return marks[_MASKED_KINDS.get(unicodedata.category(character), -1)] or character
