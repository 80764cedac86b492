"""What get_json_object and json_tuple do with a column, or with one text."""

import json
import re
import threading
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tailrace.datatypes import STRING, Field, Type, struct_of
from tailrace.expressions.decoding import Decoder, Wanted, as_bytes, java_strings
from tailrace.formats.decoding import DecodedPart, merged, undecoded
from tailrace.formats.json import document
from tailrace.formats.json.document import Members
from tailrace.formats.json.paths import EVERY, PathScanner, Steps
from tailrace.formats.json.scanned import Block
from tailrace.formats.json.split_kernels import split_objects
from tailrace.formats.json.tokens import MAX_BYTES
from tailrace.native import is_worth_compiling

Target = Steps | str
"""A path for get_json_object, or a key for json_tuple."""
_SURROGATES = re.compile(r"((?:\\uD[89A-F]..)+)|\\.")
_FEW_RECORDS = 8


@dataclass(frozen=True, kw_only=True)
class PathDecoder(Decoder):
    """Each field is named by its target, as JSON."""

    @classmethod
    def of(cls, target: Target) -> Self:
        note = "get_json_object and json_tuple, for text that is not strict JSON"
        return cls(result=struct_of([Field(json.dumps(target), STRING)]), note=note)

    @cached_property
    def _targets(self) -> list[Target]:
        written = (json.loads(field.name) for field in self.result.fields)
        return [each if isinstance(each, str) else tuple(each) for each in written]

    @property
    def family(self) -> Hashable:
        return PathDecoder

    def narrowed(self, kind: Type) -> Self:
        return replace(self, result=kind)

    def decode(self, records: pa.Array) -> pa.Array:
        return self.select(records, ())[0]

    def select(self, records: pa.Array, wanted: Wanted) -> tuple[pa.Array, np.ndarray | None]:
        parts = self._scanned(records := as_bytes(records), wanted)
        if len(rest := undecoded(parts, len(records))):
            roots = list(map(_root, java_strings(records.take(rest))))
            texts = ([_text_at(root, target) for root in roots] for target in self._targets)
            parts.append(DecodedPart(rest, [pa.array(each, pa.string()) for each in texts]))
        whole = merged(parts)
        values = pa.StructArray.from_arrays(whole.columns, type=self.result.arrow())
        return values, whole.places if len(whole.passed_over) else None

    def _scanned(self, records: pa.Array, wanted: Wanted) -> list[DecodedPart]:
        fits = len(records) > _FEW_RECORDS and records.nbytes <= MAX_BYTES
        if not (is_worth_compiling(split_objects, records.nbytes) and fits):
            return []
        paths = tuple((each,) if isinstance(each, str) else each for each in self._targets)
        names = [field.name for field in self.result.fields]
        choices = {names.index(name): texts for name, texts in wanted}
        return [_scanner(paths, threading.get_ident()).scan(Block.of_column(records), choices)]


@lru_cache(64)
def _scanner(paths: tuple[Steps, ...], _thread: int) -> PathScanner:
    return PathScanner(paths)


def text_at(text: str, target: Target) -> str | None:
    return _text_at(_root(text), target)


def _root(text: str) -> list[Any]:
    """The text's value, or nothing if it is not JSON."""
    try:
        return [document.parse_for_paths(text)]
    except (ValueError, RecursionError):
        return []


def _text_at(root: list[Any], target: Target) -> str | None:
    if not root:
        return None
    try:
        [value] = root
        text = _last_member(value, target) if isinstance(target, str) else _at_path(value, target)
        # Encoding fails on half of a surrogate pair, as it does in Spark.
        return text and text.encode().decode()
    except (ValueError, RecursionError):
        return None


def _last_member(root: Any, key: str) -> str | None:
    members = root if isinstance(root, Members) else ()
    found = [value for name, value in members if name == key and value is not None]
    return _at_path(found[-1], ()) if found else None


def _at_path(root: Any, path: Steps) -> str | None:
    written, matched = _follow(root, path, "raw")
    return " ".join(written) if matched else None


def _follow(value: Any, steps: Steps, style: str) -> tuple[list[str], bool]:
    """The texts that Spark writes, and whether any is a match. Strings are "raw" until a [*]
    makes them "quoted", and [*][*] makes arrays "flat"."""

    def over_items(rest: Steps, inner_style: str) -> tuple[list[str], int]:
        results = [_follow(item, rest, inner_style) for item in value]
        return [text for texts, _ in results for text in texts], sum(hit for _, hit in results)

    if not steps:
        if style == "flat" and isinstance(value, list):
            texts, hits = over_items((), style)
            return texts, hits > 0
        return [
            value if style == "raw" and isinstance(value, str) else document.compact(value)
        ], True
    step, rest = steps[0], steps[1:]
    if isinstance(step, str):
        texts = []
        for key, member in value if isinstance(value, Members) else ():
            if key == step and member is not None:
                more, matched = _follow(member, rest, style)
                texts += more
                if matched:
                    return texts, True
        return texts, False
    if not isinstance(value, list) or (step is not EVERY and step >= len(value)):
        return [], False
    before_every = rest[:1] == (EVERY,)
    if step is not EVERY:
        return _follow(value[step], rest, "quoted" if before_every else style)
    texts, hits = over_items(
        rest[1:] if before_every else rest, "flat" if before_every or style == "flat" else "quoted"
    )
    items = ",".join(texts)
    if before_every or style == "quoted":
        return [f"[{items}]"], hits > 0
    # Only here does Spark leave emoji unescaped.
    items = _SURROGATES.sub(lambda m: json.loads(f'"{m[1]}"') if m[1] else m[0], items)
    return ([f"[{items}]" if hits > 1 else items], True) if hits else ([], False)
