"""Parsed operators: which function each stands for, and which give null for null."""

from collections.abc import Iterator

from sqlglot import exp

from tailrace.expressions.functions import apply
from tailrace.expressions.tree import Expr
from tailrace.sql.trees import UnsignedShift

# Syntax that stands for a function, and which of its parts are the arguments.
_BINARY = ("this", "expression")
CALLS: dict[type[exp.Expr], tuple[str, tuple[str, ...]]] = {
    exp.Add: ("+", _BINARY),
    exp.Sub: ("-", _BINARY),
    exp.Mul: ("*", _BINARY),
    exp.Div: ("/", _BINARY),
    exp.Mod: ("%", _BINARY),
    exp.IntDiv: ("div", _BINARY),
    exp.BitwiseAnd: ("&", _BINARY),
    exp.BitwiseOr: ("|", _BINARY),
    exp.BitwiseXor: ("^", _BINARY),
    exp.BitwiseLeftShift: ("<<", _BINARY),
    exp.BitwiseRightShift: (">>", _BINARY),
    UnsignedShift: (">>>", _BINARY),
    exp.BitwiseNot: ("~", ("this",)),
    exp.DPipe: ("concat", _BINARY),
    exp.EQ: ("=", _BINARY),
    exp.NEQ: ("=", _BINARY),
    exp.LT: ("<", _BINARY),
    exp.LTE: ("<=", _BINARY),
    exp.GT: (">", _BINARY),
    exp.GTE: (">=", _BINARY),
    exp.NullSafeEQ: ("<=>", _BINARY),
    exp.NullSafeNEQ: ("<=>", _BINARY),
    exp.RegexpLike: ("rlike", _BINARY),
    exp.Between: ("between", ("this", "low", "high")),
    exp.Substring: ("substring", ("this", "start", "length")),
    exp.StrPosition: ("locate", ("substr", "this", "position")),
    exp.Overlay: ("overlay", ("this", "expression", "from_", "for_")),
}

_NULL_FOR_NULL = {
    *("upper", "lower", "ucase", "lcase", "length", "substr", "replace", "split", "abs", "round"),
    *("startswith", "endswith", "contains", "instr", "array_contains", "regexp_extract", "md5"),
    *("year", "month", "day", "hour", "minute", "datediff", "date_add", "date_sub", "date_format"),
    *("floor", "ceil", "sqrt", "pmod", "mod", "int", "bigint", "double", "string", "date"),
}


def balanced_tree(name: str, parts: list[Expr]) -> Expr:
    """A balanced tree of calls, as in Spark, so that a thousand ORs do not nest a thousand deep."""
    middle = (len(parts) + 1) // 2
    if len(parts) == 1:
        return parts[0]
    return apply(name, balanced_tree(name, parts[:middle]), balanced_tree(name, parts[middle:]))


def flatten_operands(node: exp.Expr) -> Iterator[exp.Expr]:
    """The operands of a run of AND, or of OR."""
    waiting = [node]
    while waiting:
        if type(part := waiting.pop()) is type(node):
            waiting += [part.expression, part.this]
        else:
            yield part


def null_rejected(condition: exp.Expr) -> Iterator[exp.Column]:
    """Columns that cannot be null where the condition holds, as far as Spark works that out."""
    condition = condition.unnest() if isinstance(condition, exp.Paren) else condition
    if isinstance(condition, exp.And):
        for part in flatten_operands(condition):
            yield from null_rejected(part)
    elif isinstance(condition, exp.Not) and isinstance(condition.this, exp.Is):
        if isinstance(condition.this.expression, exp.Null):
            yield from _propagated(condition.this.this)
    else:
        yield from _propagated(condition)


def _propagated(node: exp.Expr) -> Iterator[exp.Column]:
    if isinstance(node, exp.Column):
        yield node
    elif isinstance(node, exp.Anonymous):
        # With three arguments, datediff and date_add start with a unit, which is no column.
        if node.name.lower() in _NULL_FOR_NULL and not (
            node.name.lower().startswith("date") and len(node.expressions) > 2
        ):
            for argument in node.expressions:
                yield from _propagated(argument)
    elif isinstance(node, exp.Between):  # NOT BETWEEN can hold though a bound is null.
        yield from _propagated(node.this)
    elif isinstance(
        node, exp.Paren | exp.Not | exp.Neg | exp.Pos | exp.Cast | exp.Like | exp.ILike
    ) or (
        type(node) in CALLS
        and not isinstance(node, exp.NullSafeEQ | exp.NullSafeNEQ | exp.StrPosition | exp.DPipe)
    ):
        for operand in node.iter_expressions():
            yield from _propagated(operand)
