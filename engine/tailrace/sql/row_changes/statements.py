"""The statements that change rows, as SQL text and the DataFrame calls both give them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sqlglot import exp

from tailrace.sql.scope import Relation

When = Literal["MATCHED", "NOT MATCHED", "NOT MATCHED BY SOURCE"]


class Assignment(NamedTuple):
    column: Sequence[str]
    """The parts of its dotted name, which may begin with the target's alias."""
    value: exp.Expr


@dataclass(frozen=True, kw_only=True)
class Clause:
    when: When
    action: Literal["UPDATE", "DELETE", "INSERT"]
    condition: exp.Expr | None = None
    assignments: Sequence[Assignment] | None = None
    """None stands for `*`."""


@dataclass(frozen=True, kw_only=True)
class Merge:
    source: Relation
    on: exp.Expr
    clauses: Sequence[Clause]
    evolves_schema: bool = False


@dataclass(frozen=True, kw_only=True)
class Update:
    assignments: Sequence[Assignment]
    condition: exp.Expr | None = None


@dataclass(frozen=True, kw_only=True)
class Delete:
    condition: exp.Expr | None = None


@dataclass(frozen=True, kw_only=True)
class ReplaceWhere:
    """Deletes the rows that meet the condition and adds the source's, in one commit."""

    source: Relation
    """Its columns match the table's by name."""
    condition: exp.Expr
    evolves_schema: bool = False
    checks_source: bool = True
    """Whether each new row must meet the condition too."""


RowChange = Merge | Update | Delete | ReplaceWhere


def trees_of(change: RowChange) -> list[exp.Expr]:
    """All its expressions."""
    trees = [change.on] if isinstance(change, Merge) else []
    for part in change.clauses if isinstance(change, Merge) else [change]:
        trees += [] if part.condition is None else [part.condition]
        if isinstance(part, Clause | Update):
            trees += (assignment.value for assignment in part.assignments or ())
    return trees
