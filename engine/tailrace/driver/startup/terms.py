"""Expressions as trees, from the text by which a checkpoint describes its state.

Spellings of one operation get one tree: `try_divide(a, b)` is `(a / b)`, and every conversion is a
cast of its first argument.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

CAST, CASE, PHRASE, GROUP, INDEX, ABRIDGED = "cast(", "CASE ", " ", "(", "[", "..."
_TOKEN = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\0\d+\0|CASE | END\b|[^\s()\[\],\0]*\(|, ?"""
    r"|[^\s()\[\],\0]+|.",
    re.DOTALL,
)
_ABRIDGED = re.compile(r".{100}\.\.\.[0-9a-f]{16}", re.DOTALL)  # As `Spelling.of` cuts them.
_QUOTED = re.compile(r"'(?:\\.|[^'\\])*(?:'|$)")
_COLUMN = re.compile(r"(?<![\w.])[^\W\d][\w-]*(?:\.\w+)+")
_CLOSERS = (")", "]", " END")
_OPERATORS = {"add(": "+", "subtract(": "-", "multiply(": "*", "divide(": "/", "mod(": "%"}
_OPERATORS |= {"pmod(": "%"}
_CONVERSIONS = re.compile(
    r"(cast|to_(timestamp\w*|date|time|number|binary)|(to_)?unix_timestamp|unbase64|unhex"
    r"|parse_json|from_(json|csv|xml|avro))\("
)


class Term(NamedTuple):
    head: str
    """A word, a function's name with its bracket, `.field`, or one of the constants above."""
    parts: tuple["Term", ...] = ()
    text: str = ""
    """What is left of an expression that was too long to record whole."""

    def columns(self) -> list[str]:
        """The sources' columns that it reads, in order."""
        own = self.text.rpartition("...")[0] if self.text else "" if self.parts else self.head
        found = _COLUMN.findall(_QUOTED.sub("", own))
        return found + [column for part in self.parts for column in part.columns()]


def term_of(origin: str) -> Term:
    """Any text gives a tree, however odd the names in it."""
    abridged: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        abridged.append(found[0])
        return f"\0{len(abridged) - 1}\0"

    tokens = iter(_TOKEN.findall(_ABRIDGED.sub(set_aside, origin.replace("\0", ""))))
    terms = []
    while True:  # A name may hold a bracket that closes nothing.
        arguments, closer = _arguments(tokens, abridged)
        terms += arguments
        if not closer:
            return _phrase(terms)


def _arguments(tokens: Iterator[str], abridged: list[str]) -> tuple[list[Term], str]:
    """Up to a closing bracket, which comes with them."""
    phrases: list[list[Term]] = [[]]
    is_attached = False
    for token in tokens:
        words = phrases[-1]
        if token in _CLOSERS:
            return [_phrase(each) for each in phrases if each], token
        if token.startswith(","):
            phrases.append([])
        elif token == CASE or token.endswith("("):
            words.append(_call(token, _arguments(tokens, abridged)[0]))
        elif is_attached and token == INDEX:
            words.append(Term(INDEX, (words.pop(), *_arguments(tokens, abridged)[0])))
        elif is_attached and token.startswith("."):
            words.append(Term(token, (words.pop(),)))
        elif token.startswith("\0"):
            words.append(Term(ABRIDGED, text=abridged[int(token.strip("\0"))]))
        elif not token.isspace():
            words.append(Term("/" if token == "div" else token))
        is_attached = not (token.isspace() or token.startswith(","))
    return [_phrase(each) for each in phrases if each], ""


def _phrase(words: Sequence[Term]) -> Term:
    return words[0] if len(words) == 1 else Term(PHRASE, tuple(words))


def _call(opener: str, args: list[Term]) -> Term:
    head = opener if opener == CASE else opener.lower().removeprefix("try_")
    words = args[0].parts if len(args) == 1 and args[0].head == PHRASE else tuple(args)
    if head == CAST and Term("AS") in words:
        return Term(CAST, (_phrase(words[: words.index(Term("AS"))]),))
    if _CONVERSIONS.fullmatch(head) or (head == "variant_get(" and args[1:] == [Term("'$'")]):
        return Term(CAST, tuple(args[:1]))
    if head in _OPERATORS and len(args) == 2:
        return Term(GROUP, (args[0], Term(_OPERATORS[head]), args[1]))
    if head == "make_date(":
        return Term("make_timestamp(", (*args, *[Term("0")] * 3))
    signs = [n for n, word in enumerate(words) if word.head in _OPERATORS.values()]
    if head == GROUP and len(signs) == 1 and (sign := signs[0]):  # An operand may be many words.
        return Term(GROUP, (_phrase(words[:sign]), words[sign], _phrase(words[sign + 1 :])))
    if head in (GROUP, CASE):
        return words[0] if len(words) == 1 else Term(head, words)
    if head == "element_at(" and len(args) == 2 and re.fullmatch(r"[1-9][0-9]{0,9}", args[1].head):
        args[1] = Term(str(int(args[1].head) - 1))
    return Term(INDEX if head in ("get(", "element_at(") else head, tuple(args))
