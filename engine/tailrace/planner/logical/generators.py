"""explode and its relatives, which turn one row into many."""

from dataclasses import dataclass

from tailrace import datatypes as dt
from tailrace.datatypes.terms import Term
from tailrace.errors import QueryError
from tailrace.expressions.coercion import require
from tailrace.expressions.functions import apply
from tailrace.expressions.functions.json_paths import tuple_member
from tailrace.expressions.functions.registry import constant
from tailrace.expressions.tree import Column, Expr, Spelling, call, fields_of, literal, make_struct
from tailrace.expressions.variant_casts import by_column
from tailrace.expressions.variant_columns import exploded
from tailrace.formats.variant import binary
from tailrace.planner.logical.nodes import (
    Aggregate,
    Explode,
    NamedExpr,
    Node,
    Project,
    Watermark,
    extend,
    where,
)

_OVER_ARRAYS = {
    name + end for name in ("explode", "posexplode", "inline") for end in ("", "_outer")
}
_MOST_STACKED = 10_000
_OVER_VARIANTS = {"variant_explode", "variant_explode_outer"}
GENERATORS = _OVER_ARRAYS | _OVER_VARIANTS | {"stack", "json_tuple"}


@dataclass(frozen=True)
class Generator:
    array: Expr
    element: Column
    items: tuple[NamedExpr, ...]
    conditions: tuple[Expr, ...]

    def over(self, child: Node) -> Node:
        rows = where(child, [c for c in self.conditions if _may_reach_a_watermark(c, child)])
        return extend(
            Explode(children=(rows,), array=self.array, element=self.element), *self.items
        )


def _may_reach_a_watermark(condition: Expr, node: Node) -> bool:
    """Whether the filter could move below a watermark. Otherwise it would only cost time."""
    while isinstance(node, Project):
        condition = condition.substitute({item.column.id: item.value for item in node.items})
        node = node.child
    if isinstance(node, Aggregate) and condition.columns() & {v.column.id for v in node.values}:
        return False
    return any(isinstance(below, Watermark) for below in node.walk())


def generator_input(name: str, args: list[Expr]) -> Expr:
    """The array or map that the generator spreads over rows."""
    if name in _OVER_ARRAYS and len(args) == 1:
        return args[0]
    if name in _OVER_VARIANTS and len(args) == 1:
        kinds = {"pos": dt.INT, "key": dt.STRING, "value": dt.VARIANT}
        member = dt.struct_of(dt.Field(*pair) for pair in kinds.items())
        return by_column(
            dt.array_of(member), exploded, _variant_members, require(args[0], "variant")
        )
    if name in _OVER_ARRAYS | _OVER_VARIANTS or len(args) < 2:
        raise QueryError(f"{name} does not take {len(args)} argument(s).")
    if name == "json_tuple":
        values = [tuple_member(*(require(a, "string") for a in (args[0], key))) for key in args[1:]]
        return apply("array", make_struct([f"c{n}" for n in range(len(values))], values))
    rows, cells = constant(args[0], int, "the number of rows"), args[1:]
    if not 1 <= rows <= _MOST_STACKED:
        raise QueryError(f"stack needs from 1 to {_MOST_STACKED:,} rows.")
    width = -(-len(cells) // rows)
    cells += [literal(None)] * (rows * width - len(cells))
    names = [f"col{n}" for n in range(width)]
    return apply(
        "array", *(make_struct(names, cells[n : n + width]) for n in range(0, len(cells), width))
    )


def _variant_members(variant: binary.Encoded) -> list[tuple[int, str | None, binary.Encoded]]:
    tree = binary.decode(variant)
    pairs = [(None, item) for item in tree] if isinstance(tree, list) else []
    members = tree.items() if isinstance(tree, dict) else pairs
    return [(n, key, binary.encode(item)) for n, (key, item) in enumerate(members)]


def generator(name: str, value: Expr, names: list[str], *, outer: bool = False) -> Generator:
    is_map = require(value, "array", "map").type.kind == "map"
    array = apply("map_entries", value) if is_map else value
    spread = is_map or not name.startswith(("explode", "posexplode"))
    if spread and array.type.element.kind != "struct":
        raise QueryError(f"inline needs an array of structs, not {value.type}.")
    defaults = [field.name for field in array.type.element.fields] if spread else ["col"]
    if numbered := name.startswith("pos"):
        pair = dt.struct_of([dt.Field("pos", dt.INT), dt.Field("col", array.type.element)])
        template = "list_transform($0, lambda e, i: struct_pack(f0 := i - 1, f1 := e))"
        spelling = Spelling().calling("numbered", array)
        array, defaults = (
            call(dt.array_of(pair), template, array).spelled(spelling),
            ["pos", *defaults],
        )
    conditions: tuple[Expr, ...] = ()
    if outer or name.endswith("_outer"):
        array = call(array.type, "CASE WHEN len($0) > 0 THEN $0 ELSE [NULL] END", array)
    elif isinstance(value, Column):
        # Spark adds this filter, so a row with an empty array does not move the watermark.
        conditions = (apply(">", apply("size", value), literal(0)),)
    if names and len(names) != len(defaults):
        raise QueryError(
            f"{name} gives {len(defaults)} column(s) here, but {len(names)} are named."
        )
    element = Column(type=array.type.element, name="element")
    *values, item = fields_of(element) if numbered else [element]
    values += fields_of(item) if spread else [item]
    source = value.spelling.term
    terms = (Term.of(name, [source], f"{name}({source.text}).{each}", each) for each in defaults)
    items = (
        NamedExpr.named(part.spelled(Spelling(term=term)), chosen)
        for part, term, chosen in zip(values, terms, names or defaults, strict=True)
    )
    return Generator(array, element, tuple(items), conditions)
