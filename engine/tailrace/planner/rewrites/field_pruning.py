"""Narrowing what is decoded to the struct fields that the plan uses, at any depth.

A use is a type with only the fields that are needed. A column that reaches state or the result is
needed whole, so its type stays as it is.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.datatypes import Field, Type
from tailrace.expressions.decoding import DecodeCall
from tailrace.expressions.tree import Column, Expr, GetField, field_of, op_of
from tailrace.planner.logical import nodes
from tailrace.planner.logical.decoding import Decode
from tailrace.planner.logical.nodes import NamedExpr, Node
from tailrace.planner.logical.python import EvalPython

_LOOKING_AT_NO_FIELD = ("isnull", "isnotnull", "size")
_STATELESS = nodes.Filter | nodes.Watermark | nodes.AddPosition | nodes.Observe
_STATELESS_IF_STATIC = nodes.Sort | nodes.Limit | nodes.Over | nodes.Deduplicate


def with_unused_fields_pruned(plan: Node, tables: Mapping[str, int] = {}) -> Node:
    """`tables` names the inputs that can be read in part, with the number of their own columns."""
    scans = Counter(node.table for node in plan.walk() if isinstance(node, nodes.Scan))
    tables = {name: width for name, width in tables.items() if scans[name] == 1}
    uses = _Uses()
    uses.add_whole(*plan.columns)
    for node in plan.tree():
        uses.visit(node)
    return _narrowed(plan, uses, tables)


class _Uses:
    def __init__(self) -> None:
        self._used: dict[int, Type] = {}

    def of(self, column: Column) -> Type:
        return self._used.get(column.id) or _least(column.type)

    def visit(self, node: Node) -> None:
        """The nodes above it must have been visited."""
        match node:
            case nodes.Project():
                for column, value in node.items:
                    self._add(value, self.of(column))
            case nodes.Explode():
                self._add(node.array, dt.array_of(self.of(node.element)))
            case EvalPython():
                self.add_whole(*(arg for item in node.calls for arg in item.value.args))
            case _:
                self.add_whole(*node.expressions())
                if not _may_narrow_columns(node):
                    self.add_whole(*(column for child in node.children for column in child.columns))

    def add_whole(self, *values: Expr) -> None:
        for value in values:
            self._add(value, value.type)

    def _add(self, value: Expr, used: Type) -> None:
        if isinstance(value, Column):
            self._used[value.id] = _union(value.type, self.of(value), used)
        elif isinstance(value, GetField) and _is_divisible(whole := value.args[0].type):
            self._add(value.args[0], dt.struct_of([Field(whole.fields[value.index].name, used)]))
        elif op_of(value) in _LOOKING_AT_NO_FIELD:
            self._add(value.args[0], _least(value.args[0].type))
        else:
            self.add_whole(*value.args)


def _may_narrow_columns(node: Node) -> bool:
    if isinstance(node, nodes.Join):
        return not node.joins_streams
    is_static = isinstance(node, _STATELESS_IF_STATIC) and not node.streaming
    return is_static or isinstance(node, _STATELESS | nodes.Aggregate)


def _is_divisible(kind: Type) -> bool:
    """Fields are matched by name."""
    return kind.kind == "struct" and len({field.name for field in kind.fields}) == len(kind.fields)


def _least(kind: Type) -> Type:
    """What it takes to know whether a value is null, and an array's length."""
    if kind.kind == "array":
        return dt.array_of(_least(kind.element))
    return dt.struct_of([]) if _is_divisible(kind) else kind


def _union(whole: Type, *uses: Type) -> Type:
    if whole.kind == "array":
        return dt.array_of(_union(whole.element, *(use.element for use in uses)))
    if not _is_divisible(whole):
        return whole
    parts: dict[str, list[Type]] = {}
    for field in (field for use in uses for field in use.fields):
        parts.setdefault(field.name, []).append(field.type)
    used = (field for field in whole.fields if field.name in parts)
    return dt.struct_of(Field(f.name, _union(f.type, *parts[f.name])) for f in used)


def _filled(whole: Type, used: Type) -> Type:
    """A struct needs a field, so one with none in use keeps its first."""
    if whole.kind == "array":
        return dt.array_of(_filled(whole.element, used.element))
    if not _is_divisible(whole):
        return whole
    kinds = {field.name: field.type for field in whole.fields}
    fields = used.fields or [Field(f.name, _least(f.type)) for f in whole.fields[:1]]
    return dt.struct_of(Field(f.name, _filled(kinds[f.name], f.type)) for f in fields)


def _narrowed(node: Node, uses: _Uses, tables: Mapping[str, int]) -> Node:
    before = {column.id: column.type for child in node.children for column in child.columns}
    node = node.over(*(_narrowed(child, uses, tables) for child in node.children))
    below = (column for child in node.children for column in child.columns)
    changed = {column.id: column.type for column in below if column.type != before[column.id]}

    def retyped(part: Expr) -> Expr | None:
        if isinstance(part, Column):
            return replace(part, type=changed[part.id]) if part.id in changed else part
        if not isinstance(part, GetField):
            return None
        old, struct = part.args[0].type, part.args[0].rewrite(retyped)
        if struct.type == old:
            return replace(part, args=(struct,))
        index = [field.name for field in struct.type.fields].index(old.fields[part.index].name)
        return replace(field_of(struct, index), spelling=part.spelling, escapes=part.escapes)

    node = node.rewritten(retyped) if changed else node
    if any(type(part) is DecodeCall for value in node.expressions() for part in value.walk()):
        node = node.rewritten(_decoding_one_field)
    match node:
        case nodes.Scan() if node.table in tables:
            own = {n: column for n, column in node.fields.items() if n < tables[node.table]}
            narrow = {n: replace(c, type=_filled(c.type, uses.of(c))) for n, c in own.items()}
            return replace(node, fields=node.fields | narrow)
        case Decode():
            return replace(node, calls=(_holding(*node.calls[0], uses),))
        case nodes.Project():
            return replace(node, items=tuple(_holding(*item, uses) for item in node.items))
        case nodes.Explode() if changed:
            return replace(node, element=replace(node.element, type=node.array.type.element))
    return node


def _holding(column: Column, value: Expr, uses: _Uses) -> NamedExpr:
    if isinstance(value, DecodeCall):
        decoder = value.decoder.narrowed(_filled(column.type, uses.of(column)))
        value = value.using(decoder, *value.args)
    return NamedExpr(replace(column, type=value.type), value)


def _decoding_one_field(part: Expr) -> Expr | None:
    """For a call that stays in its expression."""
    if not (isinstance(part, GetField) and isinstance(call := part.args[0], DecodeCall)):
        return None
    if not _is_divisible(call.type):
        return None
    field, records = call.type.fields[part.index], call.args[0].rewrite(_decoding_one_field)
    call = call.using(call.decoder.narrowed(dt.struct_of([field])), records)
    own = field_of(call, call.type.fields.index(field))
    return replace(own, spelling=part.spelling, escapes=part.escapes)
