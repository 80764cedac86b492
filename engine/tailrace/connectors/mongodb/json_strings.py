"""Strings that spell a value in Extended JSON, for the option `convertJson`."""

import re

import bson
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bson import json_util
from bson.errors import BSONError

from tailrace.errors import BadInput, excerpt
from tailrace.formats.by_column import filled_in

_CANDIDATES = {
    "objectOrArrayOnly": r"(?s)^(\{.*\}|\[.*\])$",
    "any": r"""^\s*([-\d{\["']|(true|false|null|NaN|Infinity)\s*$|(new )?[A-Z]\w*\()""",
}
_SHELL_SYNTAX = re.compile(
    r"""(^|[\[{,:])\s*('[^']*'\s*([]},:]|$)|(new )?(ObjectId|ISODate|Date|Number\w+|UUID)\()"""
    r"""|[{,]\s*[A-Za-z_$]\w*\s*:\s*(["\d\[{-]|true|false|null)"""
)
_HEAD_BYTES = 4


def converted(texts: pa.Array, as_text: pa.Array, which: str) -> tuple[pa.Array, pa.Array]:
    """Each value's byte for its type, and the rest. `as_text` has both, for those that stay."""
    is_candidate = pc.match_substring_regex(texts, _CANDIDATES[which]).fill_null(False)

    def parsed(rows: np.ndarray) -> pa.Array:
        return pa.array(map(_parsed, texts.take(rows).to_pylist()), pa.binary())

    whole = filled_in(as_text, np.asarray(is_candidate), parsed)
    return pc.binary_slice(whole, 0, 1), pc.binary_replace_slice(whole, 0, 1, b"")


def _parsed(text: str) -> bytes:
    try:
        document = bson.encode({"": json_util.loads(text)})
    except (ValueError, TypeError, ArithmeticError, RecursionError, BSONError):
        if text.lstrip().startswith(tuple("{['")) or text.rstrip().endswith(")"):
            _require_no_shell_syntax(text)
        document = bson.encode({"": text})
    return document[_HEAD_BYTES : _HEAD_BYTES + 1] + document[_HEAD_BYTES + 2 : -1]


def _require_no_shell_syntax(text: str) -> None:
    """Spark's connector would convert it, so to keep it as text would be another result."""
    if _SHELL_SYNTAX.search(re.sub(r'"(\\.|[^"\\])*"?', '""', text)):
        raise BadInput(
            "convertJson takes only JSON, and a string has the syntax of MongoDB's shell. Make it "
            "with to_json or json.dumps, or remove convertJson",
            detail=excerpt(text),
        )
