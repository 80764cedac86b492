"""Java's regular expressions, as RE2 (which DuckDB uses) and as Python run them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.errors import QueryError, excerpt
from tailrace.expressions.functions import character_sets as sets
from tailrace.expressions.functions import regex_programs
from tailrace.expressions.functions.regex_parser import (
    LINE_ENDS,
    NOT_WITHIN_CRLF,
    InvalidPattern,
    Parser,
)

_LONGEST = 100_000
_ANCHOR = re.compile(r"\\[bBzZ]")


@dataclass(frozen=True)
class Regex:
    source: str
    text: str
    groups: int
    backtracks: bool
    may_be_empty: bool
    """Whether it can match no text. The libraries then disagree on where repeated matches fall."""
    steps: regex_programs.Steps = field(compare=False, repr=False)

    @cached_property
    def program(self) -> regex_programs.Program | None:
        """None if our own matcher cannot run it."""
        return regex_programs.assembled(self.steps, self.groups)

    @cached_property
    def re2(self) -> str | None:
        """None if RE2 cannot run it."""
        if self.backtracks:
            return None
        text = self.text.replace(r"\Z", r"\z")
        try:
            pc.match_substring_regex(pa.array([""]), text)
        except pa.ArrowInvalid:  # It limits repeats and size.
            return None
        return text

    @property
    def beyond_re2(self) -> dict[str, str]:
        """The texts on which RE2 would differ from Java: in words, and as a pattern."""
        cases = {
            (r"\Z",): ("ends in a line break", rf"[{LINE_ENDS}]\z"),
            (r"\b", r"\B"): ("is not ASCII", r"[^\x00-\x7f]"),
        }
        return dict(case for used, case in cases.items() if any(a in self.text for a in used))

    @cached_property
    def python(self) -> re.Pattern[str]:
        return self._compiled(wide=True)

    @cached_property
    def python_for_ascii(self) -> re.Pattern[str]:
        return self._compiled(wide=False)

    def _compiled(self, *, wide: bool) -> re.Pattern[str]:
        return re.compile(_ANCHOR.sub(lambda found: _anchor(found[0], wide), self.text))

    def matches(self, text: str) -> Iterator[re.Match[str]]:
        compiled = self._python(text)
        return _stepping(compiled, text) if self.may_be_empty else compiled.finditer(text)

    def replaced(self, text: str, by: str | Callable[[re.Match[str]], str]) -> str:
        if not self.may_be_empty:
            return self._python(text).sub(by, text)
        pieces, done = [], 0
        for match in self.matches(text):
            pieces += [text[done : match.start()], by if isinstance(by, str) else by(match)]
            done = match.end()
        return "".join(pieces) + text[done:]

    def _python(self, text: str) -> re.Pattern[str]:
        return self.python_for_ascii if text.isascii() else self.python


def _stepping(compiled: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """After an empty match, Java advances by one character, where Python would try for a longer
    match."""
    position = 0
    while position <= len(text) and (match := compiled.search(text, position)):
        yield match
        position = match.end() if match[0] else match.end() + 1


@cache
def _anchor(token: str, wide: bool) -> str:
    if token == r"\z":
        return r"\Z"
    if token == r"\Z":
        return rf"(?=(?:\r\n|{NOT_WITHIN_CRLF}[{LINE_ENDS}])?\Z)"
    # In Java 17 a boundary knows every script's letters, although \w does not.
    word = sets.spelled(sets.unicode(r"\pL\p{Nd}\p{Mn}_")) if wide else r"\w"
    after_word, otherwise = "!=" if token == r"\b" else "=!"
    return f"(?:(?<={word})(?{after_word}{word})|(?<!{word})(?{otherwise}{word}))"


@lru_cache(maxsize=4096)
def translate(pattern: str) -> Regex:
    try:
        if len(pattern) > _LONGEST:
            raise InvalidPattern(f"it has over {_LONGEST:,} characters")
        parsed = Parser(pattern)
        regex = Regex(
            pattern,
            parsed.text,
            parsed.groups,
            parsed.backtracks,
            parsed.may_be_empty,
            parsed.steps,
        )
        if regex.python_for_ascii.groups != regex.groups:
            raise InvalidPattern(
                "a lookbehind of several lengths cannot capture. Use (?:...) in it"
            )
    except (InvalidPattern, re.error, OverflowError, RecursionError) as error:
        raise QueryError(
            f"[INVALID_PARAMETER_VALUE] The regular expression {excerpt(pattern)} is invalid or "
            f"not supported: {getattr(error, 'msg', error)}."
        ) from None
    return regex


def require_group(regex: Regex, number: int) -> int:
    if not 0 <= number <= regex.groups:
        raise QueryError(
            f"[INVALID_PARAMETER_VALUE] The pattern has {regex.groups} group(s), so there is no "
            f"group {number}."
        )
    return number


@lru_cache(maxsize=4096)
def replacement_parts(pattern: str, replacement: str) -> tuple[str | int, ...]:
    """A replacement as its literal texts and the numbers of the groups between them."""
    regex, names = translate(pattern), translate(pattern).python_for_ascii.groupindex
    parts: list[str | int] = []
    for found in re.finditer(r"\\(.)|([^\\$]+)|\$([0-9]+)|\$\{(\w+)\}|.", replacement, re.DOTALL):
        escaped, plain, digits, name = found.groups()
        if digits:  # Java takes as many digits as still name a group.
            taken = 1
            while taken < len(digits) and int(digits[: taken + 1]) <= regex.groups:
                taken += 1
            parts += [require_group(regex, int(digits[:taken])), digits[taken:]]
        elif escaped or plain or name in names:
            parts.append(escaped or plain or names[name])
        else:
            raise QueryError(
                f"[INVALID_REGEXP_REPLACE] In the replacement {excerpt(replacement)}, write a "
                "group as $1, a $ as \\\\$ and a backslash as \\\\\\\\."
            )
    return tuple(parts)
