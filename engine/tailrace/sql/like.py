"""LIKE and ILIKE, with one pattern or with ANY or ALL of several."""

from collections.abc import Callable

from sqlglot import exp

from tailrace.expressions.functions import apply
from tailrace.expressions.tree import Expr, Literal, Spelling
from tailrace.sql.operators import balanced_tree


def like(resolve: Callable[[exp.Expr], Expr], node: exp.Expr) -> Expr:
    escape = [resolve(node.expression)] if isinstance(node, exp.Escape) else []
    test = node.this if escape else node
    several = isinstance(test.expression, exp.Any | exp.All)
    subject, negated = resolve(test.this), bool(test.args.get("negate"))

    def matches(pattern: Expr) -> Expr:
        matched = apply(test.key, subject, pattern, *escape)
        return apply("not", matched) if negated else matched

    if not several:
        return matches(resolve(test.expression))
    patterns = list(map(resolve, test.expression.this.expressions))
    quantifier = test.expression.key
    result = balanced_tree("or" if quantifier == "any" else "and", list(map(matches, patterns)))
    if not all(isinstance(p, Literal) and isinstance(p.value, str) for p in patterns):
        return result
    text = subject.spelling.shown if test.key == "like" else f"lower({subject.spelling.shown})"
    shown = f"{'not' if negated else ''}like{quantifier}({text})"
    return result.spelled(Spelling(shown, result.spelling.term))
