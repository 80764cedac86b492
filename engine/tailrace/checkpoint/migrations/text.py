"""Terms and types from the text that formats 1 and 2 used, such as `sum(t.v) as bigint`.

Names and literals were not escaped, so the parse can be wrong for odd ones. It never fails, and
equal texts give equal terms.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from tailrace import datatypes as dt
from tailrace.datatypes.ddl import parse_type
from tailrace.datatypes.terms import CAST, Term
from tailrace.errors import QueryError

_TOKEN = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|CASE | END\b|[^\s()\[\],]*\(|, ?|[^\s()\[\],]+|.""",
    re.DOTALL,
)
_ABRIDGED = re.compile(r"\.\.\.[0-9a-f]{16}")
_COLUMN = re.compile(r"[^\W\d][\w-]*(?:\.\w+)+")
_CLOSERS = (")", "]", " END")
_SIGNS = ("+", "-", "*", "/", "%", "div")
_CASE_WORDS = ("WHEN", "THEN", "ELSE")
_MAX_DEPTH = 100
_RESPELLINGS = [
    (r"CAST\('(-?[\d.]+)' AS ", r"CAST(\1 AS "),
    (r"\(- ((?:CAST\()+)([\d.]+(?: AS \w+(?:\([\d,]+\))?\))+)\)", r"\1-\2"),  # -1.5::int
    (r"\(- ([\d.]+)\)", r"-\1"),
    (r"\bsubquery_[0-9a-f]{16}", "subquery"),  # A hash of a DataFrame's plan.
]
_DEPTH_CHANGE = {"(": 1, "[": 1, ")": -1, "]": -1}
_INTERVAL_SUM = re.compile(r"\(interval (-?\d{1,30}) \+ interval (-?\d{1,30})\)")
"""A literal of several units, such as INTERVAL 1 DAY 2 HOURS, was written as a sum."""
_SUBQUERY = re.compile(r"\((?:select|with|from|values) ")
_SQL_NOISE = re.compile(
    r"select|from|with|as|on|true|join|all|order|cluster|by|limit|concat|struct|exclude|nulls|extend"
    r"|aggregate|seed|repeatable|__tmp\d+|_t\d*"
)
"""sqlglot printed a subquery, and added, dropped or moved these words."""
_TYPE = re.compile(
    r"(?P<nested>array|map|struct)<|(?P<leaf>(?:void|boolean|\w*int|float|double|decimal|string"
    r"|binary|date|time\w*|variant|geo\w+|interval[a-z ]*)(?:\([\w,]+\))?)(?=[,>]|$)"
)
_FIELD_NAME = re.compile(rf"(.*?):(?={_TYPE.pattern})", re.DOTALL)
_ODD_TYPES = {"void": dt.VOID, "interval": dt.CALENDAR_INTERVAL}


def term_of(text: str) -> Term:
    """Of a text over 300 characters only the start and a hash were kept, so it matches only
    itself."""
    if is_abridged(text) or max(_depths(text), default=0) > _MAX_DEPTH:
        return Term(text.partition("(")[0] or "row", (), text, text)
    tokens, terms = iter(_TOKEN.findall(_respelled(text))), list[Term]()
    while True:  # A name may hold a bracket that closes nothing.
        arguments, closer = _arguments(tokens)
        terms += arguments
        if not closer:
            return replace(_phrase(terms), text=text)


def is_abridged(text: str) -> bool:
    return bool(_ABRIDGED.search(text))


def first_columns(text: str) -> list[str]:
    """The columns in what is left of an abridged text, except the last, which may be cut short."""
    return _COLUMN.findall(_ABRIDGED.split(text)[0])[:-1]


def call_parts(text: str) -> tuple[str, list[str]]:
    """A call's function and the texts of its arguments. Anything else has neither."""
    if not (found := re.fullmatch(r"(\w+)\((.+)\)", text, re.DOTALL)):
        return "", []
    pieces, args, start = found[2].split(", "), [], 0
    for end, depth in enumerate(accumulate(p.count("(") - p.count(")") for p in pieces), 1):
        if not depth:
            args.append(", ".join(pieces[start:end]))
            start = end
    return found[1], args


def type_of(text: str) -> dt.Type | None:
    """None for a struct whose field names cannot be told from their types."""
    try:
        kind, rest = _leading_type(text)
    except (QueryError, TypeError):
        return None
    return None if rest else kind


def _respelled(text: str) -> str:
    """Removes the differences between how 0.2.0 wrote an expression and how it is written now."""
    for pattern, replacement in _RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    while found := _INTERVAL_SUM.search(text):
        text = text.replace(found[0], f"interval {int(found[1]) + int(found[2])}")
    while found := _SUBQUERY.search(text):
        rest = text[found.start() :]
        end = next((n for n, depth in enumerate(_depths(rest), 1) if not depth), len(rest))
        words = (w for w in re.findall(r"\w+", rest[:end]) if not _SQL_NOISE.fullmatch(w))
        names = sorted(set(words))
        text = f"{text[: found.start()]}subquery({'_'.join(names)}){rest[end:]}"
    return text


def _depths(text: str) -> Iterator[int]:
    return accumulate(_DEPTH_CHANGE.get(char, 0) for char in text)


def _arguments(tokens: Iterator[str]) -> tuple[list[Term], str]:
    """Reads up to a closing bracket, and returns that too."""
    phrases: list[list[Term]] = [[]]
    is_attached, closer = False, ""
    for token in tokens:
        words = phrases[-1]
        if token in _CLOSERS:
            closer = token
            break
        if token.startswith(","):
            phrases.append([])
        elif token == "CASE " or token.endswith("("):
            words.append(_call(token, _arguments(tokens)[0]))
        elif is_attached and token == "[":
            words.append(Term("[]", (words.pop(), *_arguments(tokens)[0])))
        elif is_attached and token.startswith("."):
            words.append(Term("field", (words.pop(),), token[1:]))
        elif not token.isspace():
            words.append(Term.column(token) if _COLUMN.fullmatch(token) else Term.literal(token))
        is_attached = not (token.isspace() or token.startswith(","))
    return [_phrase(each) for each in phrases if each], closer


def _phrase(words: Sequence[Term]) -> Term:
    if len(words) == 3 and words[1].value == "FILTER":
        return Term("where", (words[0], words[2]))
    return words[0] if len(words) == 1 else Term("row", tuple(words))


def _call(opener: str, args: list[Term]) -> Term:
    op = opener[:-1].lower()
    words = args[0].args if len(args) == 1 and args[0].op == "row" else tuple(args)
    values = [word.value for word in words]
    if op in (CAST, "try_cast") and "AS" in values:
        at = values.index("AS")
        return Term(op, (_phrase(words[:at]),), " ".join(values[at + 1 :]))
    if opener == "CASE ":
        cuts = [n for n, value in enumerate(values) if value in _CASE_WORDS]
        spans = zip(cuts, [*cuts[1:], len(words)], strict=False)
        return Term("case", tuple(_phrase(words[start + 1 : end]) for start, end in spans))
    if op:
        return Term(op, tuple(args)) if args else Term.literal(f"{op}()")
    signs = [n for n, value in enumerate(values) if value in _SIGNS]
    if len(signs) == 1 and (at := signs[0]):
        return Term(values[at], (_phrase(words[:at]), _phrase(words[at + 1 :])))
    return words[0] if len(words) == 1 else Term("group", words)


def _leading_type(text: str) -> tuple[dt.Type, str]:
    """The type that the text starts with, and the rest."""
    if not (found := _TYPE.match(text)):
        raise QueryError(text)
    rest, fields = text[found.end() :], list[dt.Field]()
    if leaf := found["leaf"]:
        if shape := re.fullmatch(r"(geo\w+)\((?:(\d+)|any)\)", leaf):
            return dt.Type(shape[1], int(shape[2] or dt.ANY_SRID)), rest
        return _ODD_TYPES.get(leaf) or parse_type(leaf, computed=True), rest
    while not rest.startswith(">"):
        rest, name = rest.removeprefix(","), ""
        if found["nested"] == "struct" and (named := _FIELD_NAME.match(rest)):
            rest, name = rest[named.end() :], named[1]
        kind, rest = _leading_type(rest)
        fields.append(dt.Field(name, kind))
    if found["nested"] == "struct":
        return dt.struct_of(fields), rest[1:]
    parts = [field.type for field in fields]
    return dt.array_of(*parts) if found["nested"] == "array" else dt.map_of(*parts), rest[1:]
