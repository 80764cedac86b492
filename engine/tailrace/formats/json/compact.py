"""Values as Spark writes them out again, by column. `document.compact` does so for one value."""

import json
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.formats.by_column import array_of, filled_in
from tailrace.formats.json import document
from tailrace.formats.json.spans import as_written, gathered, items_in
from tailrace.formats.json.tokens import ARRAY, ESCAPED, FRACTION, KIND, OBJECT, PLAIN
from tailrace.formats.json.writer import JsonWriter, quoted
from tailrace.formats.pieces import joined

_STRING = r'"(?:[^"\\\xf0-\xff]|\\["\\bfnrt])*"'
# With up to 15 digits and no zero at the end, a fraction is the shortest text of its double.
_FRACTION = r"[1-9]\d{0,6}\.(?:0|\d{0,7}[1-9])|0\.0|0\.0{0,2}[1-9](?:\d{0,11}[1-9])?"
_BARE = rf"(?:0|-?[1-9]\d*|-?(?:{_FRACTION})|true|false|null)"
_IS_COMPACT = rf"^(?:[][{{}}:,]|{_STRING}|{_BARE}(?:[]}},]|$))*$"
_BEYOND_16_BITS = r"[\xf0-\xff]|\\u[dD][89a-fA-F]"
_RESPELLED = 1 << FRACTION | 1 << OBJECT | 1 << ARRAY


def as_strings(data: np.ndarray, tokens: np.ndarray) -> pa.Array:
    """A string gives its value, and anything else its compact text."""
    is_respelled = (_RESPELLED >> (tokens & KIND) & 1).astype(bool)
    if is_respelled.sum() == np.count_nonzero(tokens) > 0:
        return compact(data, tokens)
    plain = gathered(data, np.where(is_respelled, 0, tokens))
    return filled_in(plain, is_respelled, lambda rows: compact(data, tokens[rows]))


def compact(data: np.ndarray, tokens: np.ndarray) -> pa.Array:
    written = as_written(data, tokens)
    differs = ~_matches(written, _IS_COMPACT) & (tokens != 0)
    if differs.all() and len(tokens):
        return _respelled(data, tokens)
    return filled_in(written, differs, lambda rows: _respelled(data, tokens[rows]))


def _respelled(data: np.ndarray, tokens: np.ndarray) -> pa.Array:
    kinds = np.where(tokens & KIND == ESCAPED, PLAIN, tokens & KIND)
    parts = [_BY_KIND[kind](data, tokens[kinds == kind]) for kind in np.unique(kinds).tolist()]
    if len(parts) == 1:
        return parts[0]
    places = np.empty(len(tokens), np.int64)
    places[np.argsort(kinds, kind="stable")] = np.arange(len(tokens))
    return pa.concat_arrays(parts).take(places)


def _strings(data: np.ndarray, tokens: np.ndarray) -> pa.Array:
    written = as_written(data, tokens)

    def one_by_one(rows: np.ndarray) -> pa.Array:
        return pa.array([document.compact(json.loads(v)) for v in written.take(rows).to_pylist()])

    texts = joined(quoted(gathered(data, tokens)), len(tokens)).view(pa.string())
    return filled_in(texts, _matches(written, _BEYOND_16_BITS), one_by_one)


def _fractions(data: np.ndarray, tokens: np.ndarray) -> pa.Array:
    written = as_written(data, tokens)
    texts = JsonWriter(dt.DOUBLE, "UTC", keeps_nulls=True).write(written.cast(pa.float64()))
    return pc.if_else(pc.equal(written, "-0"), "0", texts)


def _containers(data: np.ndarray, tokens: np.ndarray) -> pa.Array:
    offsets, keys, items = items_in(data, tokens)
    brackets, texts = b"[]", compact(data, items)
    if tokens[0] & KIND == OBJECT:
        brackets, texts = b"{}", joined([compact(data, keys), b":", texts], len(items))
    lists = array_of(pa.list_(pa.string()), tokens, offsets, children=[texts.view(pa.string())])
    pieces = [brackets[:1], pc.binary_join(lists, ","), brackets[1:]]
    return joined(pieces, len(tokens)).view(pa.string())


def _matches(texts: pa.Array, regex: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts.view(pa.binary()), regex).fill_null(False))


_BY_KIND: dict[int, Callable[[np.ndarray, np.ndarray], pa.Array]] = {
    PLAIN: _strings,
    FRACTION: _fractions,
    OBJECT: _containers,
    ARRAY: _containers,
}
