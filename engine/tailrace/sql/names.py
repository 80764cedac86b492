"""Names in parsed SQL."""

from sqlglot import exp

from tailrace.sql.trees import VariantPath
from tailrace.sql.variant_paths import last_name

STANDARD_CONSTANTS = ("current_date", "current_timestamp", "current_user", "session_user")
"""Only a column of the query's own tables shadows these. An alias or an outer column does not."""
LIKELY_ALIASES = {
    "user": "current_user",
    "localtime": "current_time",
    "current_time": "current_time",
}
"""Spark treats these like the constants, but a user who gives such an alias means the alias."""
BARE_FUNCTIONS = {name: name for name in STANDARD_CONSTANTS} | LIKELY_ALIASES
BARE_FUNCTIONS["grouping__id"] = "grouping_id"
"""Names that are function calls, unless a column has that name."""


def is_star(node: exp.Expr) -> bool:
    last = (
        node.expression
        if isinstance(node, exp.Dot)
        else node.this
        if isinstance(node, exp.Column)
        else node
    )
    return isinstance(last, exp.Star)


def written_name(node: exp.Expr) -> str:
    """The name of a column or its field as the query spells it. Empty for other expressions."""
    if isinstance(node := unparenthesised(node), VariantPath):
        return last_name(node.args["path"])
    return (dotted(node) or [""])[-1]


def field_name(node: exp.Expr) -> str:
    """As `written_name`, but also for a field of a computed struct."""
    return node.name if isinstance(node, exp.Dot) else written_name(node)


def dotted(node: exp.Expr) -> list[str] | None:
    if isinstance(node, exp.Identifier):
        return [node.name]
    if isinstance(node, exp.Column):
        return [part.name for part in node.parts]
    if isinstance(node, exp.Dot) and (head := dotted(unparenthesised(node.this))):
        return (
            [*head, node.expression.name]
            if isinstance(node.expression, exp.Identifier | exp.Star)
            else None
        )
    return None


def unparenthesised(node: exp.Expr) -> exp.Expr:
    """The node without the brackets around it."""
    return node.unnest() if isinstance(node, exp.Paren) else node
