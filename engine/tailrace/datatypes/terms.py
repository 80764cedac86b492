"""An expression as a tree of named operations over source columns.

A checkpoint records these trees to say what its state means. Aliases and implicit casts do not
appear in them.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

COLUMN, LITERAL, DIGEST = "column", "literal", "digest"
_MAX_NODES = 500
_MAX_TEXT_CHARS = 300


@dataclass(frozen=True)
class Term:
    op: str
    """A function's or operator's name, or a construct such as `column`, `cast` or `case`."""
    args: tuple[Term, ...] = ()
    value: str = ""
    """The part that is not an argument: a column's name, a literal's text, a cast's type."""
    text: str = field(default="", compare=False)
    """The term as SQL, for messages."""

    @classmethod
    def column(cls, name: str) -> Term:
        return cls(COLUMN, value=name, text=name)

    @classmethod
    def literal(cls, text: str) -> Term:
        return cls(LITERAL, value=text, text=text)

    @classmethod
    def of(cls, op: str, args: Sequence[Term], text: str, value: str = "") -> Term:
        """A chain of projections can double a term at each step, so a large one is replaced by a
        digest that keeps only its columns."""
        term = cls(op, tuple(args), value, text)
        if term.size <= _MAX_NODES:
            return term
        columns = tuple(map(cls.column, dict.fromkeys(term.columns())))
        return cls(DIGEST, columns, _digest(json.dumps(term._structure())), text)

    @cached_property
    def size(self) -> int:
        return 1 if self.op == DIGEST else 1 + sum(arg.size for arg in self.args)

    def columns(self) -> list[str]:
        """The source columns that it reads, in order."""
        if self.op == COLUMN:
            return [self.value]
        return [name for arg in self.args for name in arg.columns()]

    def to_json(self) -> dict[str, Any]:
        """Only the root keeps its text."""
        return {**self._structure(), "text": self.text}

    @classmethod
    def from_json(cls, node: dict[str, Any]) -> Term:
        args, value = tuple(map(cls.from_json, node.get("args", ()))), node.get("value", "")
        return cls(node["op"], args, value, node.get("text", "" if args else value))

    def _structure(self) -> dict[str, Any]:
        parts = {"value": self.value, "args": [arg._structure() for arg in self.args]}
        return {"op": self.op} | {key: part for key, part in parts.items() if part}


def abridged(text: str) -> str:
    return text if len(text) <= _MAX_TEXT_CHARS else f"{text[:100]}...{_digest(text)[:16]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
