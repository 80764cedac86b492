"""Matches a regular expression by backtracking, as Java does, in compiled loops."""

from tailrace.expressions.functions.regex_programs import (
    BOUNDARY,
    END,
    INSIDE,
    JUMP,
    LAST_LINE_END,
    MATCHED,
    ONE,
    OUTSIDE,
    PREFER_JUMP,
    PREFER_NEXT,
    RUN,
    SAVE,
    START,
    UNSURE,
)
from tailrace.native import kernel
from tailrace.native.primitives import Bytes, Longs, Offsets

_FAILED, _DECLINED = -1, -2
GROUP = -1
STACK_WORDS = 3 * 1024
_WORK_FOR_A_BYTE = 24


def _is_word(byte: int) -> int:
    return ord("a") <= byte | 32 <= ord("z") or ord("0") <= byte <= ord("9") or byte == ord("_")


def _holds(anchor: int, data: Bytes, start: int, end: int, at: int) -> int:
    if anchor == START:
        return at == start
    if anchor == END or (anchor == LAST_LINE_END and at == end):
        return at == end
    after = data[at] if at < end else 0
    if anchor == LAST_LINE_END:
        return UNSURE if end - at <= 3 and (after <= ord("\r") or after >= 0x80) else OUTSIDE
    before = data[at - 1] if at > start else 0
    if before >= 0x80 or after >= 0x80:
        return UNSURE
    return (_is_word(before) != _is_word(after)) == (anchor == BOUNDARY)


def _match(
    steps: Offsets,
    tables: Bytes,
    data: Bytes,
    start: int,
    end: int,
    at: int,
    saved: Longs,
    stack: Longs,
) -> int:
    """Where a match from `at` ends. `saved` gets the groups' places, and ends with the work left.

    The stack holds what else to try: a step, and the least and the next place to try it at. A
    negative step stands for a group's place that is to be put back.
    """
    step, top, work = 0, 0, saved[len(saved) - 1]
    while True:
        op, operand, verdict = steps[step], steps[step + 1], INSIDE
        step += 2
        if op == ONE:
            verdict = tables[operand + data[at]] if at < end else OUTSIDE
            at += 1
            while at < end and data[at] & 0xC0 == 0x80:
                at += 1
        elif op == RUN:
            least = at
            while at < end and tables[operand + data[at]] == INSIDE:
                at += 1
            if at < end and tables[operand + data[at]] == UNSURE:
                return _DECLINED
            if at > least:
                stack[top], stack[top + 1], stack[top + 2] = step, least, at - 1
                top, work = top + 3, work - (at - least)
        elif op == SAVE:
            stack[top], stack[top + 1] = ~operand, saved[operand]
            saved[operand], top = at, top + 3
        elif op == MATCHED:
            saved[len(saved) - 1] = work
            return at
        elif op == JUMP:
            step += 2 * operand - 2
        elif op == PREFER_NEXT or op == PREFER_JUMP:  # noqa: SIM109
            other = step + 2 * operand - 2
            if op == PREFER_JUMP:
                step, other = other, step
            stack[top], stack[top + 1], stack[top + 2] = other, at, at
            top += 3
        else:
            verdict = _holds(op, data, start, end, at)
        work -= 1
        if verdict == UNSURE or work < 0 or top == len(stack):
            return _DECLINED
        while verdict == OUTSIDE:
            if top == 0:
                saved[len(saved) - 1] = work
                return _FAILED
            top -= 3
            step = stack[top]
            if step < 0:
                saved[~step] = stack[top + 1]
                continue
            at, verdict = stack[top + 2], INSIDE
            while at < end and data[at] & 0xC0 == 0x80:
                at -= 1
            if at > stack[top + 1]:
                stack[top + 2], top = at - 1, top + 3


@kernel
def search(
    steps: Offsets,
    tables: Bytes,
    data: Bytes,
    offsets: Longs,
    groups: Longs,
    every: int,
    counts: Offsets,
    found: Offsets,
    saved: Longs,
    stack: Longs,
) -> int:
    """Counts each row's matches, and notes where the groups of each begin and end."""
    written = 0
    for row in range(len(counts)):
        start, end = offsets[row], offsets[row + 1]
        at, last, count, mark = start, start if steps[0] == START else end, 0, written
        saved[len(saved) - 1] = _WORK_FOR_A_BYTE * (end - start) + len(steps)
        for place in range(len(saved) - 1):
            saved[place] = -1
        while at <= last:
            if at < end and (tables[data[at]] == OUTSIDE or data[at] & 0xC0 == 0x80):
                at += 1
                continue
            stop = _match(steps, tables, data, start, end, at, saved, stack)
            if stop == _FAILED:
                at += 1
                continue
            if stop == _DECLINED:
                count, written = _DECLINED, mark
                break
            saved[0], saved[1], count = at, stop, count + 1
            for n in range(len(groups)):
                place = 2 * groups[n]
                found[written] = saved[place] if saved[place] >= 0 else at
                found[written + 1] = saved[place + 1] if saved[place] >= 0 else at
                written += 2
            if not every:
                break
            at = stop
            for place in range(len(saved) - 1):
                saved[place] = -1
        counts[row] = count
    return written


def _copy(data: Bytes, start: int, end: int, out: Bytes, at: int) -> int:
    for n in range(end - start):
        out[at + n] = data[start + n]
    return at + end - start


@kernel
def rewrite(
    data: Bytes,
    offsets: Longs,
    counts: Offsets,
    places: Offsets,
    codes: Longs,
    ends: Offsets,
    out: Bytes,
) -> int:
    """A code is a byte of the replacement, or stands for the next of the match's groups."""
    at, place = 0, 0
    for row in range(len(counts)):
        done = offsets[row]
        for _ in range(counts[row]):
            at = _copy(data, done, places[place], out, at)
            done, place = places[place + 1], place + 2
            for n in range(len(codes)):
                if codes[n] == GROUP:
                    at = _copy(data, places[place], places[place + 1], out, at)
                    place += 2
                else:
                    out[at], at = codes[n], at + 1
        at = _copy(data, done, offsets[row + 1], out, at)
        ends[row + 1] = at
    return at
