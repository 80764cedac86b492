"""The character classes of Java's regular expressions.

A set is an integer with a bit for each code point, so `|`, `&` and `~` combine sets.
"""

import re
import sys
from collections import defaultdict
from functools import cache, reduce
from operator import or_

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_POSIX = {
    "Lower": "a-z",
    "Upper": "A-Z",
    "Alpha": "a-zA-Z",
    "Digit": "0-9",
    "Alnum": "a-zA-Z0-9",
    "Punct": "!-/:-@[-`{-~",
    "XDigit": "0-9a-fA-F",
    "Space": " \t-\r",
    "Blank": " \t",
    "ASCII": "\x00-\x7f",
    "Cntrl": "\x00-\x1f\x7f",
    "Print": " -~",
    "Graph": "!-~",
}
_SHORTHANDS = {
    "d": "0-9",
    "w": "a-zA-Z0-9_",
    "s": " \t-\r",
    "h": " \t\xa0\u1680\u180e\u2000-\u200a\u202f\u205f\u3000",
    "v": "\n-\r\x85\u2028\u2029",
}
_UNICODE_SHORTHANDS = {
    "d": r"\p{Nd}",
    "w": r"\pL\pM\p{Nd}\p{Nl}\p{Pc}\x{200c}\x{200d}\x{24b6}-\x{24e9}",
    "s": r"\pZ\t-\r\x85",
}
_CASED = r"\p{Lu}\p{Ll}\p{Lt}"
_PROPERTIES = {
    "letter": r"\pL",
    "digit": r"\p{Nd}",
    "punctuation": r"\pP",
    "control": r"\p{Cc}",
    "white_space": _UNICODE_SHORTHANDS["s"],
    "whitespace": _UNICODE_SHORTHANDS["s"],
}
_CATEGORIES = {"LC": _CASED, "LD": r"\pL\p{Nd}", "C": r"^\pL\pM\pN\pP\pS\pZ"}
_BLOCKS = {
    "basiclatin": "\x00-\x7f",
    "combiningdiacriticalmarks": "\u0300-\u036f",
    "greek": "\u0370-\u03ff",
    "cyrillic": "\u0400-\u04ff",
    "hebrew": "\u0590-\u05ff",
    "arabic": "\u0600-\u06ff",
    "hiragana": "\u3040-\u309f",
    "katakana": "\u30a0-\u30ff",
    "cjkunifiedideographs": "\u4e00-\u9fff",
}


def between(first: str, last: str) -> int:
    return (2 << ord(last)) - (1 << ord(first))


def listed(ranges: str) -> int:
    found = re.findall("(.)(?:-(.))?", ranges, re.DOTALL)
    return reduce(or_, (between(first, last or first) for first, last in found))


_SURROGATES = between("\ud800", "\udfff")


def shorthand(letter: str, flags: set[str]) -> int:
    name = letter.lower()
    is_wide = "U" in flags and name in _UNICODE_SHORTHANDS
    members = unicode(_UNICODE_SHORTHANDS[name]) if is_wide else listed(_SHORTHANDS[name])
    return members if letter.islower() else ~members


def named(name: str, flags: set[str]) -> int | None:
    """The set that \\p{name} stands for, if we know it."""
    if name in _POSIX:
        return None if "U" in flags else folded(listed(_POSIX[name]), flags - {"u"})
    if block := name.startswith("In") and _BLOCKS.get(re.sub("[ _]", "", name[2:].lower())):
        return listed(block)
    bare = re.sub("^(Is|sc=|script=|gc=|general_category=)", "", name)
    if "i" in flags and bare in ("Lu", "Ll", "Lt"):
        bare = "LC"
    if bare in _CATEGORIES or re.fullmatch("[CLMNPSZ][a-z]?", bare):
        members = _CATEGORIES.get(bare, rf"\p{{{bare}}}")
    elif bare != name and re.fullmatch(r"\w+", bare):
        members = _PROPERTIES.get(bare.lower(), rf"\p{{{bare.title()}}}")
    else:
        return None
    try:
        return unicode(members)
    except pa.ArrowInvalid:
        return None


@cache
def unicode(members: str) -> int:
    """The members of a class in RE2's syntax."""
    found = np.asarray(pc.match_substring_regex(_every_character(), f"[{members}]"))
    return int.from_bytes(np.packbits(found, bitorder="little").tobytes(), "little")


@cache
def _every_character() -> pa.Array:
    points = np.arange(sys.maxunicode + 1, dtype=np.uint32)
    points[0xD800:0xE000] = 0xFFFF
    data = points.tobytes().decode("utf-32-le").encode()
    starts = np.flatnonzero(np.frombuffer(data + b" ", np.uint8) >> 6 != 2).astype(np.int32)
    return pa.StringArray.from_buffers(len(points), pa.py_buffer(starts), pa.py_buffer(data))


def folded(members: int, flags: set[str]) -> int:
    """The set, with the other cases of its letters if the flags ignore case."""
    if "i" not in flags:
        return members
    return reduce(or_, (group for group in _cases("u" in flags) if group & members), members)


@cache
def _cases(beyond_ascii: bool) -> list[int]:
    letters = _every_character()[: 0x1F000 if beyond_ascii else 0x80]
    canonical = pc.utf8_lower(pc.utf8_upper(letters))
    groups: dict[str, int] = defaultdict(int)
    for point in np.flatnonzero(pc.not_equal(letters, canonical)).tolist():
        lower = canonical[point].as_py()
        groups[lower] |= 1 << point | 1 << ord(lower)
    return list(groups.values())


def spelled(members: int) -> str:
    """The set as a character class that both RE2 and Python read."""
    negated, members = members < 0, max(members, ~members) & ~_SURROGATES
    if not members:
        return r"[\s\S]" if negated else r"[^\s\S]"
    if not negated and members.bit_count() == 1:
        return _character(members.bit_length() - 1)
    runs = re.finditer("1+", f"{members:b}"[::-1])
    ranges = "".join(f"{_character(run.start())}-{_character(run.end() - 1)}" for run in runs)
    return f"[{'^' if negated else ''}{ranges}]"


def _character(point: int) -> str:
    return chr(point) if point > 0x7F or chr(point).isalnum() else rf"\x{point:02x}"
