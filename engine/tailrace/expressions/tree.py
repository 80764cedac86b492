"""Typed expressions. Each call carries the DuckDB text that gives it Spark's meaning."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from tailrace import datatypes as dt
from tailrace.datatypes import Type
from tailrace.datatypes.terms import Term, abridged
from tailrace.duckdb_io.kernels import Kernel
from tailrace.errors import QueryError
from tailrace.expressions.seeds import next_seed

MAX_NODES = 200_000
PARTITION_SHIFT = 33
ENCODE = "encode"
_WORTH_BINDING_NODES = 40
_LONGEST_NAME = 10_000
_ORDER_MATTERS_TO = ("first", "last", "collect_list", "min_by", "max_by")
_NO_TERM = Term("")
_ids = itertools.count()


@dataclass(frozen=True)
class Spelling:
    """How an expression was written, as opposed to how DuckDB computes it."""

    shown: str = ""
    """The name that Spark gives the expression when it has no alias."""
    term: Term = _NO_TERM
    """The expression in terms of source columns. Checkpoints compare it."""
    function: str = field(default="", compare=False, kw_only=True)
    """With `args`, the call as it was written, from which Spark tells whether it can be null."""
    args: tuple[Expr, ...] = field(default=(), compare=False, repr=False, kw_only=True)

    @classmethod
    def of(
        cls, op: str, args: Sequence[Expr], form: Callable[..., str] | None = None, value: str = ""
    ) -> Self:
        """`form` makes the text from the arguments' texts. By default it is `op(a, b)`."""
        form = form or (lambda *parts: f"{op}({', '.join(parts)})")
        terms = [arg.spelling.term for arg in args]
        term = Term.of(op, terms, abridged(form(*(each.text for each in terms))), value)
        shown = form(*(arg.spelling.shown for arg in args))[:_LONGEST_NAME]
        return cls(shown, term, function=op, args=tuple(args))

    @classmethod
    def of_column(cls, table: str, name: str) -> Self:
        return cls(name, Term.column(f"{table}.{name}".lower()))

    @classmethod
    def of_literal(cls, shown: str, text: str | None = None) -> Self:
        return cls(shown, Term.literal(shown if text is None else text))

    @property
    def origin(self) -> str:
        return self.term.text

    def showing(self, shown: str) -> Self:
        return replace(self, shown=shown)

    def calling(self, function: str, *args: Expr) -> Self:
        return replace(self, function=function, args=args)


@dataclass(frozen=True, kw_only=True)
class Expr:
    type: Type
    args: tuple[Expr, ...] = ()
    spelling: Spelling = field(default=Spelling(), compare=False)
    escapes: bool | None = field(default=None, compare=False)
    """Sets `may_hold_escapes`, where that does not follow from the arguments."""
    size: int = field(init=False, compare=False)
    may_hold_escapes: bool = field(init=False, compare=False)
    """Whether its strings may hold bytes that are not UTF-8. See `datatypes.utf8`."""

    def __post_init__(self) -> None:
        may = self.escapes
        if may is None:
            may = any(arg.may_hold_escapes for arg in self.args) or not self.args
        object.__setattr__(self, "may_hold_escapes", may and self.type.contains("string"))
        object.__setattr__(self, "size", 1 + sum(arg.size for arg in self.args))
        if self.size > MAX_NODES:
            raise QueryError(f"an expression expands to over {MAX_NODES:,} terms. Simplify it.")

    @property
    def is_event_time(self) -> bool:
        return isinstance(self, Column | Call) and self.event_time

    def spelled(self, spelling: Spelling) -> Self:
        return replace(self, spelling=spelling)

    def walk(self) -> Iterator[Expr]:
        waiting: list[Expr] = [self]
        while waiting:
            yield (expr := waiting.pop())
            waiting.extend(reversed(expr.args))

    def columns(self) -> set[int]:
        return {expr.id for expr in self.walk() if isinstance(expr, Column)}

    def may_fail(self) -> bool:
        return any(isinstance(e, Call) and not e.safe for e in self.walk())

    def rewrite(self, rule: Callable[[Expr], Expr | None]) -> Expr:
        """Replace the outermost parts for which the rule has a replacement."""
        if (replacement := rule(self)) is not None:
            return replacement
        return replace(self, args=tuple(a.rewrite(rule) for a in self.args)) if self.args else self

    def substitute(self, by_id: Mapping[int, Expr]) -> Expr:
        return self.rewrite(lambda e: by_id.get(e.id) if isinstance(e, Column) else None)


@dataclass(frozen=True, kw_only=True)
class Column(Expr):
    id: int = field(default_factory=lambda: next(_ids))
    name: str = field(compare=False)
    event_time: bool = field(default=False, compare=False)
    """Whether the watermark applies to this timestamp, or to the end of this window."""
    declared: Any = field(default=None, compare=False)
    """The `Nullability` that the rows' own schema declares, if any."""

    @classmethod
    def holding(cls, expr: Expr, name: str) -> Column:
        return cls(
            type=expr.type,
            name=name,
            spelling=Spelling(name, expr.spelling.term),
            event_time=expr.is_event_time,
            escapes=expr.may_hold_escapes,
        )


@dataclass(frozen=True, kw_only=True)
class Position(Column):
    """Identifies a row, for random values and row numbers. An `AddPosition` node supplies it.

    For static rows it is Spark's `monotonically_increasing_id`. For a stream it is 16 bytes, in
    which the row's number is mixed with a random one.
    """

    seed: int = field(default_factory=next_seed, compare=False)
    """All uses of one CTE or DataFrame have the same seed."""


@dataclass(frozen=True, kw_only=True)
class Literal(Expr):
    value: Any
    """Dates, times and intervals are the integers that Arrow stores."""


@dataclass(frozen=True, kw_only=True)
class Call(Expr):
    op: str = field(default="", compare=False)
    """What it does to its arguments, if a rewrite may need to know, such as `=` or `struct`. It
    is empty for most calls. `spelling` has the function that the user wrote."""
    template: str
    """DuckDB SQL with $0, $1 and so on for the arguments. Users' text never goes in here."""
    kernel: Kernel | None = None
    safe: bool = False
    """It cannot fail, so it may be evaluated for rows that Spark would have skipped."""
    lazy: bool = False
    """Only the first argument is sure to be evaluated."""
    event_time: bool = False


@dataclass(frozen=True, kw_only=True)
class GetField(Call):
    index: int


@dataclass(frozen=True, kw_only=True)
class Variable(Call):
    """A parameter of the lambda around it."""

    name: str


@dataclass(frozen=True, kw_only=True)
class Lambda(Expr):
    parameters: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class UserLambda(Expr):
    """A lambda whose body can be typed only once the function that takes it supplies arguments."""

    arity: int
    depth: int
    apply: Callable[..., Expr]


@dataclass(frozen=True, kw_only=True)
class AggregateCall(Expr):
    """One mergeable value of a group's state. Rows whose arguments are null do not change it."""

    name: str
    partial: str
    """SQL that aggregates rows into a value."""
    merge: str
    """SQL that merges several such values, as $0, into one."""
    kernel: Kernel | None = None
    """What either template may call as $kernel, on the results of DuckDB's aggregates."""
    op: str = field(default="", compare=False)
    """What `partial` does, if it is just a count, count_if, sum, min, max, first or last."""

    @property
    def merge_op(self) -> str:
        return "sum" if self.op in ("count", "count_if") else self.op


@dataclass(frozen=True, kw_only=True)
class WindowCall(Expr):
    """A window function that reads its arguments from other rows, such as `lag`."""

    template: str
    kernel: Kernel | None = None


@dataclass(frozen=True, kw_only=True)
class IsFirst(Expr):
    """True for one row of each group for each value of the arguments. It stands for DISTINCT."""


@dataclass(frozen=True, kw_only=True)
class Subquery(Expr):
    template: str
    """DuckDB SQL, with $plan for the subquery."""
    op: str = field(default="scalar", compare=False)
    """What it gives: `scalar`, `exists`, `in` or `list`."""
    escapes: bool | None = field(default=True, compare=False)
    plan: Any
    outer: tuple[int, ...]
    """Columns of the enclosing query that the plan uses. The last arguments give their values."""


def literal(value: Any, kind: Type | None = None) -> Literal:
    if kind is None:
        kinds = {bool: dt.BOOLEAN, int: dt.INT, float: dt.DOUBLE, str: dt.STRING}
        kind = kinds.get(type(value), dt.VOID)
    text = (
        "NULL" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    )
    origin = repr(text) if isinstance(value, str) else text
    return Literal(
        type=kind, value=value, spelling=Spelling.of_literal(text, origin), escapes=False
    )


def call(
    result: Type, template: str, *args: Expr, op: str = "", safe: bool = False, lazy: bool = False
) -> Call:
    return Call(type=result, op=op, template=template, args=args, safe=safe, lazy=lazy)


def op_of(value: Expr) -> str:
    return value.op if isinstance(value, Call) else ""


def null_if_any_null(result: Type, template: str, *args: Expr, op: str = "") -> Call:
    nulls = " OR ".join(f"${n} IS NULL" for n in range(len(args)))
    return call(result, f"CASE WHEN {nulls} THEN NULL ELSE {template} END", *args, op=op)


def in_python(
    result: Type,
    function: Callable[..., Any],
    *args: Expr,
    given: tuple[Any, ...] = (),
    note: str = "",
) -> Call:
    kernel = Kernel(function, given, tuple(arg.type for arg in args), result, note)
    return Call(type=result, template=f"$kernel({slots(args)})", args=args, kernel=kernel)


def encoding(
    result: Type, function: Callable[..., Any], *args: Expr, given: tuple[Any, ...]
) -> Call:
    """Like `in_python`, for a call that makes records. If it comes last, it runs outside DuckDB."""
    return replace(in_python(result, function, *args, given=given), op=ENCODE, escapes=False)


def slots(args: Sequence[Expr], separator: str = ", ", first: int = 0) -> str:
    return separator.join(f"${first + n}" for n in range(len(args)))


def raises(error_class: str, message: str) -> str:
    """SQL that fails the query, unless the message, itself SQL, is null."""
    return f"error('[{error_class}] ' || {message})"


def or_raises(error_class: str, message: str) -> str:
    """SQL for $0, which fails as `raises` does if that is null.

    DuckDB computes what two calls of coalesce share for every row, here the message. It leaves
    alone what is in a CASE that it cannot work out beforehand.
    """
    return f"coalesce($0, CASE WHEN random() <= 1 THEN {raises(error_class, message)} END)"


def variable(name: str, kind: Type, source: Expr | None = None) -> Variable:
    """`source` is the expression that its values come from, if that is known."""
    escapes = not source or source.may_hold_escapes
    return Variable(type=kind, name=name, template=name, safe=True, escapes=escapes)


def function_of(body: Expr, *variables: Variable) -> Lambda:
    return Lambda(type=body.type, args=(body,), parameters=tuple(v.name for v in variables))


def evaluating_once(rule: Callable[..., Expr], *args: Expr) -> Expr:
    """`rule(*args)`. If that repeats large arguments, nested calls would grow exponentially, so
    the arguments are then bound to variables."""
    result, size = rule(*args), sum(arg.size for arg in args)
    if size < _WORTH_BINDING_NODES or result.size < 1.5 * size:
        return result
    if has_aggregate(result) and not any(map(has_aggregate, args)):
        return result  # The rule is an aggregate's, and may need the values of its constants.
    bound = {n: a for n, a in enumerate(args) if not _is_free_to_repeat(a)}
    names = {n: variable(f"v{size}_{n}", arg.type, arg) for n, arg in bound.items()}
    if not names or any(isinstance(arg, UserLambda) for arg in args):
        return result
    body = rule(*(names.get(n, arg) for n, arg in enumerate(args)))
    if has_aggregate(body):
        return result
    values = [function_of(body, *names.values()), *bound.values()]
    return call(body.type, f"invoke({slots(values)})", *values, safe=True)


def _is_free_to_repeat(value: Expr) -> bool:
    """A struct is never built if only its fields are used."""
    is_row = op_of(value) == "struct" and all(a.size < _WORTH_BINDING_NODES for a in value.args)
    return is_row or isinstance(value, Literal | UserLambda)


def each(array: Expr, change: Callable[[Expr], Expr]) -> Call:
    """The array with every element changed. `change` may not refer to outer lambdas of `each`."""
    item = variable(f"t{array.type.depth}", array.type.element, array)
    body = change(item)
    return call(dt.array_of(body.type), "list_transform($0, $1)", array, function_of(body, item))


def field_of(struct: Expr, index: int) -> GetField:
    kind, template = struct.type.fields[index].type, f"struct_extract($0, 'f{index}')"
    return GetField(type=kind, index=index, template=template, args=(struct,), safe=True)


def fields_of(struct: Expr) -> list[Expr]:
    return [field_of(struct, index) for index in range(len(struct.type.fields))]


def make_struct(names: Sequence[str], values: Sequence[Expr]) -> Call:
    kind = dt.struct_of(dt.Field(n, v.type) for n, v in zip(names, values, strict=True))
    members = ", ".join(f"f{n} := ${n}" for n in range(len(values)))
    return call(kind, f"struct_pack({members})", *values, op="struct", safe=True)


def entries_of(mapping: Expr) -> Call:
    pairs = "list_transform($0, lambda e: struct_pack(f0 := e.key, f1 := e.value))"
    return call(dt.array_of(mapping.type.element), pairs, mapping, safe=True)


def map_of_entries(entries: Expr) -> Call:
    """The keys are not checked."""
    kind = dt.map_of(*(field.type for field in entries.type.element.fields))
    pairs = "list_transform($0, lambda e: struct_pack(key := e.f0, value := e.f1))"
    return call(kind, pairs, entries, safe=True)


def unless_null(subject: Expr, value: Expr) -> Call:
    template = "CASE WHEN $0 IS NOT NULL THEN $1 END"
    return call(value.type, template, subject, value, op="unless_null", safe=True, lazy=True)


def not_null(subject: Expr) -> Call:
    test = call(dt.BOOLEAN, "$0 IS NOT NULL", subject, op="isnotnull", safe=True)
    return test.spelled(Spelling.of("isnotnull", [subject], "({} IS NOT NULL)".format))


def implied_not_null(column: Expr) -> Call:
    """An IS NOT NULL that the optimizer infers. It has no text, so `explain` leaves it out."""
    return not_null(column).spelled(Spelling())


def depends_on_order(value: Expr) -> bool:
    return isinstance(value, AggregateCall) and value.name.startswith(_ORDER_MATTERS_TO)


def has_aggregate(value: Expr) -> bool:
    return any(isinstance(part, AggregateCall) for part in value.walk())
