"""A join with a table that has `lookup` asks its server for the rows of each key."""

from collections.abc import Callable, Mapping, Sequence

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.functions import logic
from tailrace.expressions.tree import (
    Column,
    Expr,
    call,
    field_of,
    function_of,
    literal,
    unless_null,
    variable,
)
from tailrace.operators.lookup import Lookup
from tailrace.planner.logical import nodes
from tailrace.planner.logical.join_terms import JoinTerms
from tailrace.planner.logical.nodes import Join, NamedExpr, Node, Scan, kept, project
from tailrace.planner.logical.python import PythonCall, spelling_of
from tailrace.planner.rewrites.column_pruning import prune
from tailrace.planner.rewrites.pushdown import push_filters

MakeLookup = Callable[[Sequence[int], tuple[int, ...], dt.Type], Lookup]
"""From the positions of the columns in use, the key's places among those, and the result's type."""
_ROWS_AT_ONCE = 1 << 16


def with_lookups(plan: Node, tables: Mapping[str, tuple[str, MakeLookup]]) -> Node:
    """`tables` has each such table's name too."""
    return _replaced(prune(push_filters(plan)), tables) if tables else plan


def _replaced(node: Node, tables: Mapping[str, tuple[str, MakeLookup]]) -> Node:
    if isinstance(node, Scan) and node.table in tables:
        raise QueryError(
            f"The table {tables[node.table][0]} has lookup, so it can only be joined to a stream, "
            "by an inner, left, semi or anti join, with = on a column of whole numbers or text."
        )
    if isinstance(node, Join) and node.kind != "full":
        for side in {"inner": (1, 0), "right": (0,)}.get(node.kind, (1,)):
            scan, values, tests = _flattened(node.children[side])
            if scan and scan.table in tables and node.children[1 - side].streaming:
                keys = _keys(node, side, scan, values)
                if keys:
                    rows = _replaced(node.children[1 - side], tables)
                    tests += [each.substitute(values) for each in node.conditions]
                    matches = _matches(scan, keys, tests, tables[scan.table][1])
                    return _joined(
                        node,
                        rows,
                        matches,
                        scan,
                        [values.get(c.id, c) for c in node.children[side].columns],
                        side,
                    )
    return node.mapped(lambda child: _replaced(child, tables))


def _flattened(node: Node) -> tuple[Scan | None, dict[int, Expr], list[Expr]]:
    """The table below any projections and filters, with their values and conditions over it."""
    if isinstance(node, Scan):
        return node, {}, []
    if not isinstance(node, nodes.Project | nodes.Filter) or any(node.subqueries()):
        return None, {}, []
    scan, values, tests = _flattened(node.child)
    if isinstance(node, nodes.Filter):
        return scan, values, tests + [each.substitute(values) for each in node.conditions]
    return scan, {column.id: value.substitute(values) for column, value in node.items}, tests


def _keys(node: Join, side: int, scan: Scan, values: Mapping[int, Expr]) -> dict[Column, Expr]:
    keys = {}
    for key in JoinTerms(node).keys:
        own = key.sides[side].substitute(values)
        is_widened = len(own.args) == 1 and own.spelling.term == own.args[0].spelling.term
        if is_widened and own.type.is_integer and own.args[0].type.is_integer:
            own = own.args[0]  # The server compares whole numbers of any widths.
        if (
            own in scan.columns
            and not key.matches_null
            and (own.type.is_integer or own.type == dt.STRING)
        ):
            keys[scan.columns[scan.columns.index(own)]] = key.sides[1 - side]
    return keys


def _matches(scan: Scan, keys: Mapping[Column, Expr], tests: list[Expr], make: MakeLookup) -> Expr:
    kind = dt.array_of(dt.struct_of(dt.Field(c.name, c.type) for c in scan.columns))
    lookup, args = (
        make(list(scan.fields), tuple(map(scan.columns.index, keys)), kind),
        tuple(keys.values()),
    )
    found = PythonCall(
        type=kind,
        function=lookup,
        args=args,
        batch_rows=_ROWS_AT_ONCE,
        spelling=spelling_of(lookup.name, args),
    )
    row = variable("looked_up", kind.element)
    test: Expr = literal(True)
    for each in reversed(tests):
        test = logic.if_else(each.substitute(_fields(scan, row)), test, literal(False))
    return call(kind, "list_filter(coalesce($0, []), $1)", found, function_of(test, row))


def _joined(
    node: Join, rows: Node, matches: Expr, scan: Scan, values: Sequence[Expr], side: int
) -> Node:
    rows = nodes.extend(rows, found := NamedExpr.named(matches, ""))
    if node.kind in ("semi", "anti"):
        test = call(dt.BOOLEAN, f"len($0) {'>' if node.kind == 'semi' else '='} 0", found.column)
        return project(nodes.where(rows, [test]), kept(node.columns))
    array: Expr = found.column
    if node.kind != "inner":
        array = call(array.type, "CASE WHEN len($0) = 0 THEN [NULL] ELSE $0 END", array)
    row = Column(type=array.type.element, name="")
    own = {
        column.id: unless_null(row, value.substitute(_fields(scan, row)))
        for column, value in zip(node.children[side].columns, values, strict=True)
    }
    spread = nodes.Explode(children=(rows,), array=array, element=row)
    return project(
        spread, [NamedExpr(column, own.get(column.id, column)) for column in node.columns]
    )


def _fields(scan: Scan, row: Expr) -> dict[int, Expr]:
    return {column.id: field_of(row, n) for n, column in enumerate(scan.columns)}
