"""String distances, soundex, luhn_check and mask."""

import unicodedata
from functools import lru_cache
from string import ascii_letters

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.datatypes import BOOLEAN, DOUBLE, INT, STRING
from tailrace.errors import QueryError
from tailrace.expressions import nullability
from tailrace.expressions.coercion import coerce
from tailrace.expressions.functions.binary import column_of, only_text, spans
from tailrace.expressions.functions.registry import constant, function
from tailrace.expressions.functions.similarity_kernels import (
    CODE_SIZE,
    count_matches,
    encode_sounds,
)
from tailrace.expressions.text_casts import with_ascii_digits
from tailrace.expressions.tree import Expr, Literal, call, in_python
from tailrace.formats.by_column import array_of, validity
from tailrace.native import run_loop

_SOUNDS = np.zeros(256, np.uint8)
_SOUNDS[list(ascii_letters.encode())] = list(b"0123012-02245501262301-202" * 2)
_COST_OF_A_BYTE = 20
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
    return in_python(DOUBLE, _jaro_winkler, coerce(first, STRING), coerce(second, STRING))


def _jaro_winkler(first: pa.Array, second: pa.Array) -> pa.Array:
    """Unlike DuckDB's, it counts UTF-16 units and rewards a common prefix however low the score."""
    units, ends = _utf16(pa.concat_arrays([first, second]).fill_null(""))
    matches, swaps, prefixes = counts = np.zeros((3, len(first)), np.int64)
    taken = np.zeros(len(units), np.uint8)
    run_loop(count_matches, _COST_OF_A_BYTE * len(units), units, ends, taken, *counts)
    sizes = np.diff(ends).reshape(2, -1)
    with np.errstate(invalid="ignore"):
        jaro = (matches / sizes[0] + matches / sizes[1] + (matches - swaps / 2) / matches) / 3
    scores = np.where(matches, jaro + 0.1 * prefixes * (1 - jaro), ~sizes.any(axis=0))
    return array_of(pa.float64(), validity(first) & validity(second), scores)


def _utf16(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Like `spans`, in Java's units."""
    data, ends = spans(texts)
    if data.max(initial=0) >= 0x80:
        ends = np.append(0, np.cumsum((data >> 6 != 2).view(np.uint8) + (data >= 0xF0), dtype=int))[
            ends
        ]
        data = np.frombuffer(data.tobytes().decode().encode("utf-16-le"), "<u2")
    return data.astype(np.int32), ends


@function("soundex", nullable=nullability.if_any_is)
def soundex(text: Expr) -> Expr:
    return in_python(STRING, _soundex, only_text(text))


def _soundex(texts: pa.Array) -> pa.Array:
    """Text that does not start with a letter is left as it is."""
    data, ends = spans(texts.fill_null(""))
    codes = np.full(CODE_SIZE * len(texts), ord("0"), np.uint8)
    is_name = np.zeros(len(texts), np.uint8)
    run_loop(encode_sounds, _COST_OF_A_BYTE * len(data), data, ends, _SOUNDS, codes, is_name)
    offsets = CODE_SIZE * np.arange(len(ends), dtype=np.int32)
    return pc.coalesce(array_of(pa.string(), is_name, offsets, codes), texts)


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
    data, ends = spans(texts)
    if data.max(initial=0) < 0x80 and all(mark is None or mark.isascii() for mark in marks):
        return column_of(pa.string(), _masked_ascii(marks).take(data), ends, texts)
    filled = texts.fill_null("")
    points = np.frombuffer(spans(filled)[0].tobytes().decode().encode("utf-32-le"), np.uint32)
    found = pa.array(points).dictionary_encode()
    table = pa.array([_hidden(marks, chr(n)) for n in found.dictionary.to_pylist()], pa.string())
    offsets = np.append(0, np.cumsum(pc.utf8_length(filled).to_numpy())).astype(np.int32)
    return pc.binary_join(
        pa.ListArray.from_arrays(offsets, table.take(found.indices), mask=texts.is_null()), ""
    )


@lru_cache(64)
def _masked_ascii(marks: tuple[str | None, ...]) -> np.ndarray:
    return np.array([ord(_hidden(marks, chr(n))) for n in range(0x80)], np.uint8)


def _hidden(marks: tuple[str | None, ...], character: str) -> str:
    return marks[_MASKED_KINDS.get(unicodedata.category(character), -1)] or character
