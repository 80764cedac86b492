"""The shape of a plan's columns, as Spark would declare it.

Where no rule here applies, a value can be null. That is always safe to say.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from tailrace import datatypes as dt
from tailrace.expressions.tree import Call, Column, Expr, Literal, field_of, op_of
from tailrace.planner.logical import nodes
from tailrace.spark.connect.shapes import Shape

_NEVER_NULL = """grouping_id
    count count_if regr_count approx_count_distinct grouping isnull isnotnull isnan <=>
    equal_null hash xxhash64 row_number rank dense_rank percent_rank cume_dist ntile rand random
    randn uniform randstr uuid monotonically_increasing_id spark_partition_id current_date curdate
    current_timestamp now localtimestamp pi e zeroifnull"""
_NULL_ONLY_FOR_NULL = """+ - * & | ^ ~ << >> >>> = < <= > >= and or not in between negative abs
    positive like ilike rlike regexp regexp_like contains startswith endswith upper ucase lower
    initcap length len char_length character_length bit_length octet_length concat substring substr
    substring_index trim ltrim rtrim btrim lpad rpad repeat reverse replace translate instr ascii
    regexp_replace regexp_extract md5 sha sha1 crc32 hex base64 unbase64 soundex levenshtein pow
    power atan2 hypot shiftleft shiftright shiftrightunsigned bit_count year quarter month day
    dayofmonth dayofweek dayofyear weekday weekofyear dayname monthname hour minute second date_add
    dateadd date_sub datediff date_diff add_months months_between last_day date_format unix_date
    unix_seconds unix_millis unix_micros timestamp_millis timestamp_micros date_from_unix_date
    from_utc_timestamp to_utc_timestamp size cardinality nanvl lcase left"""
_AS_THE_FIRST = "widened sort_array array_sort array_distinct filter shuffle"
_NEVER, _STRICT = set(_NEVER_NULL.split()), set(_NULL_ONLY_FOR_NULL.split())


def shape_of(plan: nodes.Node) -> Shape:
    known = _Known()
    known.learn(plan)
    return Shape(False, tuple(map(known.shape, plan.columns)))


def _either(shapes: Iterable[Shape]) -> Shape:
    def merged(a: Shape, b: Shape) -> Shape:
        parts = None if a.parts is None or b.parts is None else a.parts or b.parts
        if a.parts and b.parts:
            parts = tuple(map(merged, a.parts, b.parts))
        return Shape(a.nullable or b.nullable, parts)

    return reduce(merged, shapes, Shape(False, ()))


class _Known:
    def __init__(self) -> None:
        self._columns: dict[int, Shape] = {}

    def learn(self, node: nodes.Node) -> None:
        for child in node.children:
            self.learn(child)
        items: Sequence[nodes.Item] = ()
        match node:
            case nodes.Scan():
                self._columns |= {c.id: c.declared or Shape() for c in node.columns}
            case nodes.Series():
                self._columns[node.column.id] = Shape(False)
            case nodes.Project() | nodes.Over():
                items = node.items
            case nodes.Aggregate():
                items = node.keys + node.values
            case nodes.Explode():
                self._columns[node.element.id] = self.shape(node.array).part(0)
            case nodes.Join():
                for side in {"left": [1], "right": [0], "full": [0, 1]}.get(node.kind, []):
                    optional = node.children[side].columns
                    self._columns |= {c.id: self.shape(c).or_null() for c in optional}
            case nodes.Union():
                for own, *given in zip(
                    node.output, *(c.columns for c in node.children), strict=True
                ):
                    shapes = list(map(self.shape, given))
                    self._columns[own.id] = replace(_either(shapes), metadata=shapes[0].metadata)
        self._columns |= {column.id: self.shape(value) for column, value in items}

    def shape(self, value: Expr) -> Shape:
        if value.spelling.function:
            return self._called(value, value.spelling.function, value.spelling.args)
        if isinstance(value, Literal):
            return Shape(value.value is None, () if value.type == dt.VOID else None)
        if isinstance(value, Column):
            return self._columns.get(value.id, Shape())
        if op_of(value) == "struct":
            return Shape(False, tuple(map(self.shape, value.args)))
        whole = value.args[0] if isinstance(value, Call) and len(value.args) == 1 else None
        for n in range(len(whole.type.fields) if whole else 0):
            if whole and value == field_of(whole, n):
                return (outer := self.shape(whole)).part(n).or_null(outer.nullable)
        return Shape()

    def _called(self, value: Expr, name: str, args: Sequence[Expr]) -> Shape:
        if name in _NEVER:
            return Shape(False)
        given = list(map(self.shape, args))
        any_null, first = any(each.nullable for each in given), next(iter(given), Shape())
        if name in _STRICT:
            return Shape(any_null, _either(given).parts if value.type.is_nested else None)
        if name in _AS_THE_FIRST.split():
            return replace(first, metadata=first.metadata if name == "widened" else {})
        match name:
            case "metadata" if isinstance(args[1], Literal):
                return replace(first, metadata=json.loads(args[1].value))
            case "struct" | "named_struct":
                return Shape(False, tuple(given if name == "struct" else given[1::2]))
            case "array":
                return Shape(False, (_either(given),))
            case "map":
                return Shape(False, (_either(given[::2]), _either(given[1::2])))
            case "map_entries":
                pair = (replace(first.part(0), nullable=False), first.part(1))
                return Shape(any_null, (Shape(False, pair),))
            case "map_keys" | "map_values":
                return Shape(any_null, (first.part(name == "map_values").or_null(),))
            case "numbered":
                return Shape(any_null, (Shape(False, (Shape(False), first.part(0))),))
            case "split" | "sequence":
                return Shape(any_null, (Shape(False),))
            case "collect_list" | "array_agg" | "collect_set" if len(args) == 1:
                return Shape(False, (Shape(False, first.parts),))
            case "concat_ws" | "format_string" | "printf" | "transform":
                return Shape(first.nullable)
            case "coalesce" | "nvl" | "ifnull" | "greatest" | "least":
                return replace(_either(given), nullable=all(each.nullable for each in given))
            case "if" | "nvl2":
                return _either(given[1:])
            case "case":
                return _either([*given[1::2], given[-1] if len(given) % 2 else Shape(True, ())])
            case "min" | "max" | "first" | "last" | "any_value" | "lag" | "lead" if len(args) < 3:
                return Shape(True, first.parts)
            case "cast":
                return Shape(any_null or _may_give_null(args[0].type, value.type))
            case "try_cast" if args[0].type.is_integer and value.type in (dt.BIGINT, dt.DOUBLE):
                return Shape(any_null)
            case "to_date" | "unix_timestamp" if args and args[0].type.is_datetime:
                return Shape(any_null)
            case "." if args[0].type.kind == "struct":
                names = [each.name.lower() for each in args[0].type.fields]
                return first.part(names.index(args[1].spelling.shown.lower())).or_null(any_null)
        return Shape()


def _may_give_null(source: dt.Type, target: dt.Type) -> bool:
    """As Spark declares it, even in ANSI mode, where such a cast fails instead."""
    if source == target or target == dt.STRING:
        return False
    if source == dt.STRING:
        return target != dt.BINARY
    if target.kind == "decimal":
        digits = {"tinyint": 3, "smallint": 5, "int": 10, "bigint": 20}.get(source.kind)
        digits = source.precision - source.scale if source.kind == "decimal" else digits
        return digits is None or digits > target.precision - target.scale
    if target.is_integer:
        return not (
            source.is_integer
            or source == dt.BOOLEAN
            or (source.is_timestamp and target == dt.BIGINT)
        )
    return target.is_datetime and not source.is_datetime and not source.is_integer
