"""Regular expressions as steps for the matcher in `regex_kernels`.

A step is an operation and its operand. Jumps are relative, so that programs can be joined.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

ONE, RUN, PREFER_NEXT, PREFER_JUMP, JUMP, SAVE, START, END, LAST_LINE_END = range(9)
BOUNDARY, NO_BOUNDARY, MATCHED = range(9, 12)
OUTSIDE, INSIDE, UNSURE = range(3)
"""What a set's table says of the characters that begin with a byte."""
ANCHORS = {r"\A": START, r"\z": END, r"\Z": LAST_LINE_END, r"\b": BOUNDARY, r"\B": NO_BOUNDARY}
_MOST_STEPS = 2000

Steps = tuple[tuple[int, int], ...] | None
"""None for what the matcher cannot run. The operand of ONE and RUN is a set of characters."""


class Program(NamedTuple):
    steps: np.ndarray
    tables: np.ndarray
    """256 bytes for each set. The first set has the characters with which a match can begin."""
    groups: int


def joined(parts: list[Steps]) -> Steps:
    if None in parts:
        return None
    steps = tuple(step for part in parts for step in part or ())
    return steps if len(steps) <= _MOST_STEPS else None


def either(options: list[Steps]) -> Steps:
    rest = options[-1]
    for option in reversed(options[:-1]):
        if option is None or rest is None:
            return None
        rest = joined([((PREFER_NEXT, len(option) + 2),), option, ((JUMP, len(rest) + 1),), rest])
    return rest


def captured(steps: Steps, group: int) -> Steps:
    return joined([((SAVE, 2 * group),), steps, ((SAVE, 2 * group + 1),)])


def repeated(steps: Steps, least: int, most: int | None, *, is_lazy: bool) -> Steps:
    if steps is None or max(least, most or 0) * (len(steps) + 1) > _MOST_STEPS:
        return None
    choice, size = PREFER_JUMP if is_lazy else PREFER_NEXT, len(steps) + 1
    if most is not None:
        more = [((choice, left * size), *steps) for left in range(most - least, 0, -1)]
    elif len(steps) == 1 and steps[0][0] == ONE and not is_lazy:
        more = [((RUN, steps[0][1]),)]
    else:
        more = [((choice, size + 1), *steps, (JUMP, -size))]
    return joined([steps * least, *more])


def assembled(steps: Steps, groups: int) -> Program | None:
    if steps is None:
        return None
    steps = (*steps, (MATCHED, 0))
    sets = {_first_characters(steps): 0}
    coded = [
        (op, 256 * sets.setdefault(operand, len(sets)) if op in (ONE, RUN) else operand)
        for op, operand in steps
    ]
    tables = np.frombuffer(b"".join(map(_table, sets)), np.uint8)
    return Program(np.array(coded, np.int32).ravel(), tables, groups)


def _first_characters(steps: tuple[tuple[int, int], ...]) -> int:
    members, seen, waiting = 0, set(), [0]
    while waiting:
        if (at := waiting.pop()) in seen:
            continue
        seen.add(at)
        op, operand = steps[at]
        if op == MATCHED:
            return -1
        if op in (ONE, RUN):
            members |= operand
        if op in (PREFER_NEXT, PREFER_JUMP, JUMP):
            waiting.append(at + operand)
        if op not in (ONE, JUMP):
            waiting.append(at + 1)
    return members


@lru_cache(1024)
def _table(members: int) -> bytes:
    """The later bytes of a character count as inside, as they are reached only after its first."""
    ranges = [(64 * n, 64 * n + 64) for n in range(32)]
    ranges += [
        (max(n << 12, 0x800), min(n + 1 << 12, 0xD800 if n == 13 else 1 << 16)) for n in range(16)
    ]
    ranges += [(max(n << 18, 1 << 16), min(n + 1 << 18, 0x110000)) for n in range(5)]
    leads = []
    for low, high in ranges:
        every = (1 << high - low) - 1
        leads.append({0: OUTSIDE, every: INSIDE}.get(members >> low & every, UNSURE))
    basic = members & (1 << 128) - 1
    return bytes([*(basic >> n & 1 for n in range(128)), *[INSIDE] * 64, *leads, *[UNSURE] * 11])
