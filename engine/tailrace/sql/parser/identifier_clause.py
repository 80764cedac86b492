"""IDENTIFIER('t.a'), which stands for a name wherever one may be."""

from collections.abc import Iterator, Mapping
from itertools import count

from tailrace.errors import excerpt
from tailrace.lexer import SqlError, Token, tokenize


def with_names_filled_in(tokens: Iterator[Token], texts: Mapping[str, str]) -> Iterator[Token]:
    """Each `?` also gets its number as its text, by which `texts` knows it."""
    numbers = count()
    stream = (t._replace(text=str(next(numbers))) if t.key == "?" else t for t in tokens)
    waiting = None
    for token in stream:
        if waiting and waiting.key == "IDENTIFIER" and token.key == "(":
            yield from _name(_argument(stream, texts, waiting), waiting)
            waiting = None
        else:
            yield from [waiting] if waiting else []
            waiting = token
    yield from [waiting] if waiting else []


def _argument(stream: Iterator[Token], texts: Mapping[str, str], clause: Token) -> str:
    parts: list[str] = []
    for token in stream:
        if token.key == ")":
            return "".join(parts)
        if token.key in (":", "?"):
            marker = token if token.key == "?" else next(stream, token)
            if marker.text not in texts:
                problem = f"[UNBOUND_SQL_PARAMETER] IDENTIFIER needs a string for {marker.text}."
                raise SqlError(token.start, problem)
            parts.append(texts[marker.text])
        elif token.kind == "string":
            parts.append(token.text)
        elif token.key != "||":
            break
    raise SqlError(
        clause.start, "IDENTIFIER of anything but strings, parameters and || is not supported."
    )


def _name(text: str, clause: Token) -> Iterator[Token]:
    """Parses the text as a name only, so that it can never inject syntax."""
    try:
        parts = list(tokenize(text))
    except SqlError:
        parts = []
    is_dotted = all(p.is_name for p in parts[::2]) and all(p.key == "." for p in parts[1::2])
    if not (is_dotted and len(parts) % 2):
        raise SqlError(clause.start, f"syntax error at {excerpt(text)}, which is not a name.")
    for part in parts:
        placed = part._replace(start=clause.start, end=clause.end)
        yield placed._replace(kind="quoted", key="") if part.is_name else placed
