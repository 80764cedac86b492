"""The loops behind jaro_winkler_similarity and soundex."""

from tailrace.native import kernel
from tailrace.native.primitives import Bytes, Longs, Offsets

_LONGEST_PREFIX = 4
CODE_SIZE = 4
SILENT = ord("-")
"""The sound of a letter that does not separate equal sounds, as a vowel does."""


@kernel
def count_matches(
    units: Offsets, ends: Longs, taken: Bytes, matches: Longs, swaps: Longs, prefixes: Longs
) -> int:
    """`ends` has the first texts of all rows, and then the second. `taken` starts as zeros."""
    for row in range(len(matches)):
        short, long = ends[row], ends[len(matches) + row]
        least, most = ends[row + 1] - short, ends[len(matches) + row + 1] - long
        if least > most:
            short, long, least, most = long, short, most, least
        reach = (most >> 1) - 1 if most > 1 else 0
        for place in range(least):
            at = place - reach if place > reach else 0
            while at < most and at <= place + reach:
                if units[long + at] == units[short + place] and not taken[long + at]:
                    taken[long + at], taken[short + place] = 1, 1
                    matches[row] += 1
                    break
                at += 1
        at = long
        for place in range(least):
            if taken[short + place]:
                while not taken[at]:
                    at += 1
                swaps[row] += units[at] != units[short + place]
                at += 1
        at = 0
        while at < least and at < _LONGEST_PREFIX and units[short + at] == units[long + at]:
            at += 1
        prefixes[row] = at
    return 0


@kernel
def encode_sounds(data: Bytes, ends: Longs, sounds: Bytes, codes: Bytes, is_name: Bytes) -> int:
    """`sounds` has a digit for each letter, and 0 for other bytes. `codes` starts as digits 0."""
    for row in range(len(is_name)):
        at, end = ends[row], ends[row + 1]
        if at == end or not sounds[data[at]]:
            continue
        is_name[row], codes[CODE_SIZE * row] = 1, data[at] & ~0x20
        last, size = sounds[data[at]], 1
        while at + 1 < end and size < CODE_SIZE:
            at += 1
            sound = sounds[data[at]]
            if sound > ord("0") and sound != last:
                codes[CODE_SIZE * row + size] = sound
                size += 1
            if sound != SILENT:
                last = sound
    return 0
