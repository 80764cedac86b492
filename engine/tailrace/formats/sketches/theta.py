"""Theta and tuple sketches: every hash below a threshold, each with a summary or without.

The `datasketches` package knows only the first kind's layout, so the set operations are here.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.formats.sketches import expect, library, reading

MODES = ("sum", "min", "max", "alwaysone")
EVERYTHING = 2**63 - 1
_SEED_HASH = 0x93CC
_IS_EMPTY = 4


class Sketch(NamedTuple):
    entries: NDArray[Any]
    theta: int = EVERYTHING

    @property
    def is_empty(self) -> bool:
        return not len(self.entries) and self.theta == EVERYTHING

    @property
    def share(self) -> float:
        return self.theta / EVERYTHING

    @property
    def estimate(self) -> float:
        return len(self.entries) / self.share


@dataclass(frozen=True)
class SketchFamily:
    summary: str = ""
    """NumPy's name for the type of a tuple's summary."""
    mode: str = "sum"

    def entries(self, hashes: NDArray[Any], values: Any = None) -> NDArray[Any]:
        """Without values, each has the one that changes nothing."""
        entries = np.zeros(len(hashes), self._layout)
        entries["hash"] = hashes
        if self.summary:
            top = (-np.inf, np.inf) if self.summary == "<f8" else (-(2**31), 2**31 - 1)
            neutral = {"sum": 0, "min": top[1], "max": top[0], "alwaysone": 1}[self.mode]
            entries["value"] = neutral if values is None or self.mode == "alwaysone" else values
            entries["mode"] = MODES.index(self.mode)
        return entries

    @property
    def _layout(self) -> list[tuple[str, str]]:
        summary = [("value", self.summary), ("mode", "u1")] if self.summary else []
        return [("hash", "<i8"), *summary]

    @property
    def empty(self) -> Sketch:
        return Sketch(np.zeros(0, self._layout))

    def read(self, data: bytes) -> Sketch:
        with reading("tuple" if self.summary else "theta"):
            if not self.summary and data[1] != 3:
                expect(len(data) > 8 and 0 < data[3] < 64 and data[4] <= 4)
                data = library().compact_theta_sketch.deserialize(data).serialize()
            words, version, family, _, _, flags, seed = struct.unpack_from("<6BH", data)
            expect(version == 3 and family == (9 if self.summary else 3) and 0 < words <= 3)
            if flags & _IS_EMPTY:
                return self.empty
            count = struct.unpack_from("<I", data, 8)[0] if words > 1 else 1
            theta = struct.unpack_from("<q", data, 16)[0] if words > 2 else EVERYTHING
            entries = np.frombuffer(data, self._layout, offset=8 * words)
            expect(seed == _SEED_HASH and len(entries) == count and theta > 0)
            return Sketch(entries, theta)

    def write(self, sketch: Sketch) -> bytes:
        count = len(sketch.entries)
        words = 3 if sketch.theta < EVERYTHING else 2 if count > 1 else 1
        flags, seed = 0x0A | (_IS_EMPTY if sketch.is_empty else 0), _SEED_HASH
        if not self.summary:
            flags |= 0x30 if words == count == 1 else 0x10  # 0x10: in order. 0x20: one hash.
            seed = 0 if sketch.is_empty else seed
        kind, share = ((9, 1), 0) if self.summary else ((3, 0), 1)
        head = struct.pack("<6BHIfq", words, 3, *kind, 0, flags, seed, count, share, sketch.theta)
        data = head[: 8 * words] + sketch.entries.tobytes()
        if self.summary or words == 1 or not count:
            return data
        return bytes(library().compact_theta_sketch.deserialize(data).serialize(compress=True))

    def union(self, sketches: Sequence[Sketch], most: int) -> Sketch:
        (entries, theta), _ = self._combined(sketches)
        return Sketch(entries[:most], int(entries["hash"][most]) if len(entries) > most else theta)

    def intersection(self, sketches: Sequence[Sketch]) -> Sketch:
        if any(sketch.is_empty for sketch in sketches):
            return self.empty
        (entries, theta), counts = self._combined(sketches)
        return Sketch(entries[counts == len(sketches)], theta)

    def difference(self, sketches: Sequence[Sketch]) -> Sketch:
        left, right = sketches
        if left.is_empty:
            return left
        entries, theta = self._combined([left, Sketch(left.entries[:0], right.theta)])[0]
        return Sketch(entries[~np.isin(entries["hash"], right.entries["hash"])], theta)

    def total(self, sketch: Sketch) -> Any:
        values = sketch.entries["value"]
        if self.mode == "alwaysone" or not len(values):
            return len(values)
        return getattr(values, self.mode)().item()

    @np.errstate(all="ignore")
    def _combined(self, sketches: Sequence[Sketch]) -> tuple[Sketch, NDArray[Any]]:
        """One entry for each hash, in order, and how many sketches have it."""
        theta = min(sketch.theta for sketch in sketches)
        entries = np.concatenate([sketch.entries for sketch in sketches])
        # Indexing copies records field by field, and `take` copies them whole.
        order = np.argsort(entries["hash"], kind="stable")
        entries = entries.take(order[: np.count_nonzero(entries["hash"] < theta)])
        starts = np.flatnonzero(np.diff(entries["hash"], prepend=-1))
        firsts, counts = entries.take(starts), np.diff(starts, append=len(entries))
        if self.summary and self.mode == "alwaysone":
            firsts["value"][counts > 1] = 1
        elif self.summary and len(starts):
            operation = {"sum": np.add, "min": np.fmin, "max": np.fmax}[self.mode]
            firsts["value"] = operation.reduceat(entries["value"], starts)
        if self.summary:
            firsts["mode"][counts > 1] = MODES.index(self.mode)
        return Sketch(firsts, theta), counts
