"""Spark SQL's tokens, for the parsers of queries, statements and types."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from tailrace.errors import excerpt

_TOKEN = re.compile(
    r"""(?P<space>\s+|--(?:\\\n|[^\r\n])*+)
    |(?P<comment>/\*)
    |(?P<raw>R'[^']*'|R"[^"]*")
    |(?P<string>'(?:[^'\\]|\\.|'')*+'|"(?:[^"\\]|\\.|"")*+")
    |(?P<quoted>`(?:[^`]|``)*+`)
    |(?P<number>(?:[0-9]+[LSY]|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)
        (?:E[+-]?[0-9]{1,9})?(?:BD|[DF])?)(?!\w))
    |(?P<word>\w+)
    |(?P<unclosed>['"`])
    |(?P<symbol><=>|<>|<=|>=|!=|!<|!>|==|=>|->|<<|::|\|\||\|>|.)""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*(?!\+)|\*/")
_ESCAPE = r"\\(?:u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|([01][0-7]{2})|(.))"
_ESCAPED = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a"}
_ESCAPED |= {"%": "\\%", "_": "\\_"}  # These keep their backslash, for LIKE.


class SqlError(Exception):
    """A mistake in SQL, with its offset in the text."""

    def __init__(self, offset: int, message: str) -> None:
        super().__init__(message)
        self.offset = offset


class Token(NamedTuple):
    kind: str
    """word, quoted, string, number, symbol or end"""
    text: str
    """The text as written, except that strings and quoted names are unescaped."""
    start: int
    end: int
    key: str = ""
    """A word in capitals, or a symbol."""

    @property
    def is_name(self) -> bool:
        return self.kind in ("word", "quoted")


def tokenize(sql: str, *, joins_at_quotes: bool = False) -> Iterator[Token]:
    """Hints do not affect results, so they are skipped like comments. `joins_at_quotes` reads
    `'a''b'` as two strings that are joined, as Spark 3 does."""
    start = 0
    while found := _TOKEN.match(sql, start):
        text, end = found[0], found.end()
        match kind := found.lastgroup:
            case "word" | "symbol":
                yield Token(kind, text, start, end, text.upper())
            case "number":
                yield Token(kind, text, start, end)
            case "quoted":
                yield Token(kind, text[1:-1].replace("``", "`"), start, end)
            case "raw":
                yield Token("string", text[2:-1], start, end)
            case "string":
                yield Token(
                    kind, _unescaped(text, start, "" if joins_at_quotes else text[0]), start, end
                )
            case "comment":
                end = _comment_end(sql, start)
            case "unclosed":
                raise SqlError(start, f"syntax error at {text}, a quote that is never closed.")
        start = end


def _comment_end(sql: str, start: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(sql, start + 2):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    raise SqlError(start, "syntax error at /*, a comment that is never closed. Comments nest.")


def _unescaped(written: str, start: int, for_two_quotes: str) -> str:
    def meaning(found: re.Match[str]) -> str:
        short, long, octal, other = found.groups()
        if octal:
            return chr(int(octal, 8))
        if not (digits := short or long):
            return _ESCAPED.get(other, other) if other else for_two_quotes
        if int(digits, 16) > 0x10FFFF:
            raise SqlError(start, f"{found[0]} is no character.")
        return chr(int(digits, 16))

    text = re.sub(f"{_ESCAPE}|{written[0] * 2}", meaning, written[1:-1], flags=re.DOTALL)
    # As in Java, two escapes may form a surrogate pair, and a lone surrogate is replaced.
    paired = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return paired.encode(errors="replace").decode()


def quoted(text: str) -> str:
    """The string literal for the text. `$` is escaped, or `${name}` would be substituted."""
    escaped = text.replace("\\", "\\\\").replace("'", "\\'").replace("${", "$\\{")
    return f"'{escaped}'"


class Cursor:
    """A position in a list of tokens, for a recursive-descent parser."""

    def __init__(self, sql: str, tokens: Iterable[Token] | None = None) -> None:
        self.sql, self._index = sql, 0
        end = Token("end", "", len(sql), len(sql))
        self._all = [*(tokenize(sql) if tokens is None else tokens), end]

    def __getitem__(self, ahead: int) -> Token:
        return self._all[max(0, min(self._index + ahead, len(self._all) - 1))]

    def at(self, *keys: str, ahead: int = 0) -> bool:
        return all(self[ahead + n].key == key for n, key in enumerate(keys))

    def take(self) -> Token:
        self._index += 1
        return self[-1]

    def accept(self, *keys: str) -> bool:
        """Takes the tokens if they all come next."""
        if found := self.at(*keys):
            self._index += len(keys)
        return found

    def accept_one(self, keys: Collection[str]) -> str:
        return self.take().key if self[0].key in keys else ""

    def next_text(self) -> str:
        """The next token, for an error."""
        token = self[0]
        return "the end" if token.kind == "end" else excerpt(self.sql[token.start : token.end])
