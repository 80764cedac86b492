"""The texts at several paths in a column of strict JSON, from one scan of each record."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.by_column import array_of
from tailrace.formats.decoding import DecodedPart
from tailrace.formats.json.compact import as_strings, compact
from tailrace.formats.json.keys import Keys
from tailrace.formats.json.scanned import Block, ruled_out
from tailrace.formats.json.spans import as_written, items_in
from tailrace.formats.json.tokens import ARRAY, ESCAPED, KIND, NULL, OBJECT

EVERY = None
Steps = tuple[str | int | None, ...]
"""Keys, indexes and `EVERY`, which stands for [*]."""
_IS_WELL_FORMED = (
    r"(?is)^(?:[^\\]|\\[^u]|\\u[^d]...|\\ud[0-7]..|\\ud[89ab]..\\ud[c-f]..)*$"  # No half of a pair.
)


def can_scan(path: Steps) -> bool:
    """Spark has rules of its own for a [*] after an index or after another [*]."""
    if EVERY not in path:
        return True
    return path.count(EVERY) == 1 and not any(isinstance(s, int) for s in _head(path)[-1:])


def _head(path: Steps) -> Steps:
    return path[: path.index(EVERY)] if EVERY in path else path


class PathScanner:
    """It learns the records' keys as it goes, so a thread needs its own."""

    def __init__(self, paths: Sequence[Steps]) -> None:
        self._paths = paths
        self._keys: dict[tuple[str, ...], Keys] = {}

    def scan(self, block: Block, wanted: Mapping[int, tuple[str, ...]]) -> DecodedPart:
        """A column for each path, for the records that it is sure of. It may pass over those that
        lack the texts which are `wanted` at some paths."""
        data, heads = block.data, list(map(_head, self._paths))
        if all(head and isinstance(head[0], str) for head in heads):
            odd = block.not_utf8()
            roots = np.where(odd, 0, block.spans)  # They are checked as their members are found.
        else:
            roots = block.values(odd := np.zeros(len(block.spans), bool))
        found = self._follow(data, roots, heads, odd)
        choices = [(found[n], texts) for n, texts in wanted.items() if EVERY not in self._paths[n]]
        unwanted = ruled_out(data, choices, len(odd)) & ~odd
        rows = np.flatnonzero(~(unwanted | odd))
        odd = np.zeros(len(rows), bool)
        columns = [
            self._every(data, tokens[rows], path[len(head) + 1 :], odd)
            if EVERY in path
            else _texts(data, tokens[rows], odd)
            for tokens, path, head in zip(found, self._paths, heads, strict=True)
        ]
        return DecodedPart(rows, columns, np.flatnonzero(unwanted)).without(odd)

    def _follow(
        self, data: np.ndarray, tokens: np.ndarray, paths: Sequence[Steps], odd: np.ndarray
    ) -> list[np.ndarray]:
        """The token at each path. A member that is null counts as missing, but an item does not."""
        firsts = dict.fromkeys(path[0] for path in paths if path)
        inner: dict[object, np.ndarray] = {}
        if names := tuple(step for step in firsts if isinstance(step, str)):
            if names not in self._keys:
                self._keys[names] = Keys(names, minds_case=True)
            members = self._keys[names].members(data, _only(OBJECT, tokens), odd)
            members[(members & KIND == NULL) | odd] = 0
            inner |= zip(names, members, strict=True)
        if indexes := [step for step in firsts if isinstance(step, int)]:
            offsets, _, items = items_in(data, _only(ARRAY, tokens))
            starts, items = offsets[:-1].astype(np.int64), np.append(items, 0)
            inner |= {n: items[np.where(n < np.diff(offsets), starts + n, -1)] for n in indexes}
        found = [tokens] * len(paths)
        for step, values in inner.items():
            own = [n for n, path in enumerate(paths) if path[:1] == (step,)]
            below = self._follow(data, values, [paths[n][1:] for n in own], odd)
            for n, each in zip(own, below, strict=True):
                found[n] = each
        return found

    def _every(
        self, data: np.ndarray, arrays: np.ndarray, rest: Steps, odd: np.ndarray
    ) -> pa.Array:
        """What the rest of the path finds in the items. Several results get brackets."""
        offsets, _, items = items_in(data, _only(ARRAY, arrays))
        [found] = self._follow(data, items, [rest], odd_items := np.zeros(len(items), bool))
        odd[np.searchsorted(offsets, np.flatnonzero(odd_items), "right") - 1] = True
        ends = np.append(0, np.cumsum(found != 0))[offsets].astype(np.int32)
        hits, texts = np.diff(ends), compact(data, found[found != 0])
        texts = pc.binary_join(array_of(pa.list_(pa.string()), hits, ends, children=[texts]), ",")
        # Only here does Spark leave emoji unescaped.
        odd |= np.asarray(pc.match_substring(texts, r"\uD").fill_null(False))
        return pc.if_else(hits > 1, pc.binary_join_element_wise("[", texts, "]", ""), texts)


def _only(kind: int, tokens: np.ndarray) -> np.ndarray:
    return np.where(tokens & KIND == kind, tokens, 0)


def _texts(data: np.ndarray, tokens: np.ndarray, odd: np.ndarray) -> pa.Array:
    if len(escaped := np.flatnonzero(tokens & KIND == ESCAPED)):
        written = as_written(data, tokens[escaped]).view(pa.binary())
        odd[escaped] |= ~np.asarray(pc.match_substring_regex(written, _IS_WELL_FORMED))
    return as_strings(data, tokens)
