"""The order in which a source's computed columns are worked out."""

from collections.abc import Collection, Mapping

from sqlglot import exp

from tailrace.errors import QueryError


def dependency_order(
    trees: Mapping[str, exp.Expr], given: Collection[str], field: str, *, order_is_known: bool
) -> list[str]:
    """The names in written order, except that each comes after the computed columns that it uses.

    Kubernetes sorts a mapping's keys, so in a pod nothing may depend on the written order.
    """
    names, existing = {name.lower(): name for name in trees}, {name.lower() for name in given}
    needs: dict[str, set[str]] = {}
    for name, tree in trees.items():
        parts = {part.name.lower() for c in tree.find_all(exp.Column) for part in c.parts[:2]}
        others = (parts & names.keys()) - {name.lower()}
        if not order_is_known and (replaced := sorted(others & existing)):
            raise QueryError(
                f"{field}.{name} uses {replaced[0]}, which another computed column replaces. "
                "Kubernetes does not keep their order, so it could mean either. Give the computed "
                f"{replaced[0]} a name of its own."
            )
        needs[name] = {names[other] for other in others - existing}
    ordered: dict[str, None] = {}
    while needs:
        # In a cycle, take the first, which is then refused for its unknown column.
        ready = next((name for name, used in needs.items() if used <= ordered.keys()), None)
        ordered[name := ready or next(iter(needs))] = None
        del needs[name]
    return list(ordered)
