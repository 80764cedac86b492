"""Reads a Java regular expression, and writes it without flags or named classes.

What is left means the same to RE2 and to Python, but for \\b, \\B, \\z and \\Z.
"""

import itertools
import re
from dataclasses import dataclass, replace

from tailrace.expressions.functions import character_sets as sets
from tailrace.expressions.functions import regex_programs as programs

LINE_ENDS = "\n\r\x85\u2028\u2029"
NOT_WITHIN_CRLF = r"(?!(?<=\r)\n)"
_MOST_FORMS = 500
_CONTROLS = dict(zip("tnrfae", "\t\n\r\f\a\x1b", strict=True))


class InvalidPattern(Exception):
    pass


@dataclass(frozen=True)
class _Piece:
    text: str
    may_be_empty: bool
    forms: list[str]
    """Alternatives of fixed widths, which Python's lookbehind needs. Empty if too many."""
    steps: programs.Steps = None


def _fixed(text: str, *, is_empty: bool = False) -> _Piece:
    steps = ((programs.ANCHORS[text], 0),) if text in programs.ANCHORS else None
    return _Piece(text, is_empty, [text], steps)


def _one_of(members: int) -> _Piece:
    return replace(_fixed(sets.spelled(members)), steps=((programs.ONE, members),))


def _combinations(forms: list[list[str]]) -> list[str]:
    found = list(itertools.islice(map("".join, itertools.product(*forms)), _MOST_FORMS + 1))
    return found if len(found) <= _MOST_FORMS else []


class Parser:
    def __init__(self, pattern: str) -> None:
        self._source = re.sub(r"\\Q(.*?)(?:\\E|\Z)|\\.", _unquoted, pattern, flags=re.DOTALL)
        self._at = self.groups = self._lookbehinds = 0
        self._flags: set[str] = set()
        self.backtracks = False
        whole = self._alternatives()
        if self._at < len(self._source):
            raise InvalidPattern("a ) has no (")
        self.text, self.may_be_empty = whole.text, whole.may_be_empty
        self.steps = None if self.backtracks else whole.steps

    def _take(self, syntax: str, *, spaced: bool = True) -> re.Match[str] | None:
        if spaced and "x" in self._flags:
            self._take(r"(?a:\s|#[^\n\r]*)*", spaced=False)
        if found := re.compile(syntax, re.DOTALL).match(self._source, self._at):
            self._at = found.end()
        return found

    def _alternatives(self) -> _Piece:
        options = [self._sequence()]
        while self._take(r"\|"):
            options.append(self._sequence())
        forms = [form for o in options for form in o.forms] if all(o.forms for o in options) else []
        text = "|".join(option.text for option in options)
        steps = programs.either([option.steps for option in options])
        return _Piece(text, any(option.may_be_empty for option in options), forms, steps)

    def _sequence(self) -> _Piece:
        pieces = []
        while not self._take(r"(?=[|)]|\Z)"):
            if flags := self._take(r"\(\?([idmsuxU]*)(?:-([idmsuxU]*))?\)"):
                self._set_flags(flags)
            else:
                pieces.append(self._repeated(self._atom()))
        forms = _combinations([piece.forms for piece in pieces]) if self._lookbehinds else []
        text, steps = "".join(p.text for p in pieces), programs.joined([p.steps for p in pieces])
        return _Piece(text, all(p.may_be_empty for p in pieces), forms, steps)

    def _set_flags(self, found: re.Match[str]) -> None:
        on, off = (set((letters or "").replace("U", "Uu")) for letters in found.groups())
        self._flags = (self._flags | on) - off

    def _repeated(self, atom: _Piece) -> _Piece:
        if not (found := self._take(r"([*+?]|\{([0-9]{1,9})(,[0-9]{0,9})?\})([?+]?)")):
            return atom
        written = {"*": "0,", "+": "1,", "?": "0,1"}.get(found[1], found[1][1:-1])
        least, most = int(written.split(",")[0]), written.split(",")[-1]
        if atom.text.startswith(r"(?:\r\n|"):  # A repeated \R never gives back half of CR LF.
            self.backtracks, atom = True, replace(atom, text=f"(?>{atom.text})")
        self.backtracks |= found[4] == "+" or (atom.may_be_empty and most != "1")
        forms = []
        if self._lookbehinds and most and int(most) < _MOST_FORMS:
            each = [_combinations([atom.forms] * n) for n in range(least, int(most) + 1)]
            forms = list(itertools.chain(*each)) if all(each) else []
        text = f"(?:{atom.text}){{{written}}}{'?' if found[4] == '?' else ''}"
        limit = int(most) if most else None
        steps = programs.repeated(atom.steps, least, limit, is_lazy=found[4] == "?")
        return _Piece(
            f"(?>{text})" if found[4] == "+" else text, atom.may_be_empty or not least, forms, steps
        )

    def _atom(self) -> _Piece:
        if self._take(r"\("):
            return self._group()
        if anchor := self._take(r"[$^]|\\[AbBzZ](?!\{g)"):
            return _fixed(self._anchor(anchor[0]), is_empty=True)
        if reference := self._take(r"\\(?:k<(\w+)>|([1-9]))"):
            self.backtracks, number = True, reference[2]
            while number and (digit := self._source[self._at : self._at + 1]).isdecimal():
                if int(number + digit) > self.groups:
                    break
                number, self._at = number + digit, self._at + 1
            same = f"\\{number}" if number else f"(?P={reference[1]})"
            folding = ("i" if "u" in self._flags else "ia") if "i" in self._flags else ""
            return _Piece(f"(?{folding}:{same})", True, [])
        if self._take(r"\\R"):
            single = sets.spelled(sets.shorthand("v", set()))
            return _Piece(rf"(?:\r\n|{single})", False, [r"\r\n", single])
        if self._take(r"\."):
            return _one_of(-1 if "s" in self._flags else ~sets.listed(self._line_ends()))
        if dangling := self._take("[*+?{]"):
            raise InvalidPattern(
                f"{dangling[0]} repeats nothing. Write \\\\{dangling[0]} to match it"
            )
        member = self._member()
        if isinstance(member, str):
            member = sets.folded(1 << ord(member), self._flags)
        return _one_of(member)

    def _line_ends(self) -> str:
        return "\n" if "d" in self._flags else LINE_ENDS

    def _anchor(self, token: str) -> str:
        ends, whole = self._line_ends(), "" if "d" in self._flags else NOT_WITHIN_CRLF
        if token in "^$" and "m" in self._flags:
            self.backtracks = True
            if token == "$":
                return rf"(?:(?=[{ends}]){whole}|\z)"
            return rf"(?:(?:\A|(?<=[{ends}]){whole})(?!\z))"
        if token in ("$", r"\Z") and "d" in self._flags:
            self.backtracks = True
            return r"(?=\n?\z)"
        return {"^": r"\A", "$": r"\Z"}.get(token, token)

    def _group(self) -> _Piece:
        outer_flags, opening, number = self._flags, "", self.groups + 1
        if special := self._take(r"\?(<?[=!]|>)"):
            self.backtracks, opening = True, special[0]
        elif flags := self._take(r"\?([idmsuxU]*)(?:-([idmsuxU]*))?:"):
            self._set_flags(flags)
            opening = "?:"
        else:
            name = self._take(r"\?<[A-Za-z][A-Za-z0-9]*>")
            self.groups, opening = self.groups + 1, f"?P{name[0][1:]}" if name else ""
        looks_behind = opening in ("?<=", "?<!")
        self._lookbehinds += looks_behind
        inner = self._alternatives()
        self._lookbehinds -= looks_behind
        self._flags = outer_flags
        if not self._take(r"\)"):
            raise InvalidPattern("a ( is never closed")
        if looks_behind:
            if not inner.forms:
                raise InvalidPattern("a lookbehind may have only a few lengths")
            tests = [f"({opening}{form})" for form in inner.forms]
            return _fixed(f"(?:{('|' if opening == '?<=' else '').join(tests)})", is_empty=True)
        text = f"({opening}{inner.text})"
        if opening in ("?=", "?!"):
            return _fixed(text, is_empty=True)
        forms = [f"({opening}{form})" for form in inner.forms]
        steps = inner.steps if opening == "?:" else programs.captured(inner.steps, number)
        return _Piece(text, inner.may_be_empty, forms, steps)

    def _class(self) -> int:
        negated = self._take(r"\^", spaced=False)
        operands: list[int] = []
        members: int | None = None
        while (members is None and not operands) or not self._take(r"\]"):
            if self._take("&&"):
                operands.append(-1 if members is None else members)
                members = None
            else:
                members = (members or 0) | self._range()
        common = -1 if members is None else members
        for operand in operands:
            common &= operand
        return ~common if negated else common

    def _range(self) -> int:
        if isinstance(first := self._member(), int):
            return first
        last = self._member() if self._take(r"-(?![\[\]])") else first
        if isinstance(last, int) or last < first:
            raise InvalidPattern("a range of characters is out of order")
        return sets.folded(sets.between(first, last), self._flags)

    def _member(self) -> str | int:
        """A character, or a set of them."""
        if self._take(r"\["):
            return self._class()
        if found := self._take(r"\\([dDwWsShHvV])"):
            return sets.shorthand(found[1], self._flags)
        if found := self._take(r"\\([pP])(?:\{(.*?)\}|(.))"):
            if (members := sets.named(found[2] or found[3] or "", self._flags)) is None:
                raise InvalidPattern(
                    f"the class {found[0]} is unknown. Try a category such as \\\\pL"
                )
            return members if found[1] == "p" else ~members
        return self._character()

    def _character(self) -> str:
        if found := self._take(r"\\u((?i:d[89ab][0-9a-f]{2}))\\u((?i:d[c-f][0-9a-f]{2}))"):
            return bytes.fromhex(found[1] + found[2]).decode("utf-16-be")
        if found := self._take(
            r"\\(?:x(?i:[0-9a-f]{2}|\{(?:10|0*)[0-9a-f]{1,5}\})|u(?i:[0-9a-f]{4}))"
        ):
            return chr(int(found[0][2:].strip("{}"), 16))
        if found := self._take(r"\\0([0-3]?[0-7]{1,2})"):
            return chr(int(found[1], 8))
        if found := self._take(r"\\c(.)"):
            return chr(ord(found[1]) ^ 64)
        if found := self._take(r"\\([tnrfae])"):
            return _CONTROLS[found[1]]
        if found := self._take(r"\\[^A-Za-z0-9]|[^\\]"):
            return found[0][-1]
        rest = self._source[self._at : self._at + 2]
        raise InvalidPattern(f"{rest} is not supported" if rest else "a [ is never closed")


def _unquoted(found: re.Match[str]) -> str:
    return found[0] if found[1] is None else "".join(rf"\x{{{ord(c):x}}}" for c in found[1])
