"""What a query's state holds. The checkpoint stores this as JSON: see docs/checkpoints.md."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, PlainSerializer, PlainValidator

from tailrace.checkpoint.records import Json, Record
from tailrace.datatypes import Type
from tailrace.datatypes.terms import Term

WeightedKind = Literal[
    "last_rows",
    "table_rows",
    "stored_results",
    "changing_aggregate",
    "aggregate_arguments",
    "changing_join_left",
    "changing_join_right",
    "top_rows",
    "window_rows",
    "window_results",
    "result",
]
Kind = Literal[
    "aggregate",
    "sessions",
    "join_left",
    "join_right",
    "deduplication",
    "distinct_values",
    "ranking",
    "row_limit",
    "function_state",
    "function_groups",
    "rdd_window",
    "rdd_inverse_window",
    "rdd_window_totals",
    "rdd_keyed",
    "model",
    "waiting_events",
    "versions",
    WeightedKind,
]
Options = dict[str, bool | int | str]

_TITLES: dict[Kind, str] = {
    "aggregate": "an aggregate",
    "sessions": "a session aggregate",
    "join_left": "the left side of {join} JOIN",
    "join_right": "the right side of {join} JOIN",
    "deduplication": "a deduplication",
    "distinct_values": "a DISTINCT",
    "ranking": "a window function",
    "row_limit": "a LIMIT",
    "waiting_events": "a join with AS OF",
    "versions": "the table of a join with AS OF",
    "last_rows": "a source with a primary key",
    "table_rows": "a static table",
    "stored_results": "a call that may not repeat its results",
    "changing_aggregate": "an aggregate of changes",
    "aggregate_arguments": "an aggregate that cannot subtract",
    "changing_join_left": "the left side of {join} JOIN",
    "changing_join_right": "the right side of {join} JOIN",
    "top_rows": "a top-N",
    "window_rows": "the input of a window function",
    "window_results": "a window function",
    "result": "the result",
    "rdd_window": "a window",
    "rdd_inverse_window": "a window with an inverse function",
    "rdd_window_totals": "its totals",
}
_OPTIONS = {
    "retention_ms": "each row for {} ms",
    "within_watermark": "each key for the watermark's delay",
    "top": "the top {}",
    "timers": "timers: {}",
    "length_ms": "{} ms",
    "slide_ms": "sliding by {} ms",
    "centres": "{} centres",
    "features": "{} features",
}


def _term(value: Any) -> Term:
    return value if isinstance(value, Term) else Term.from_json(value)


class StateColumn(Record):
    term: Annotated[Term, PlainValidator(_term), PlainSerializer(Term.to_json)]
    type: Type | None
    """None if it is not known."""
    role: str = ""
    """Any other use that the operator has for it, such as `event time` or a sort order."""
    name: str = ""
    """The query's alias for it."""
    function: str = ""
    """For an aggregate: the function, its arguments with their types, and its FILTER."""
    arguments: tuple["StateColumn", ...] = ()
    filter: "StateColumn | None" = None

    def __str__(self) -> str:
        text = f"{self.term.text} as {self.type}" if self.type else self.term.text
        return f"{text} ({self.role})" if self.role else text


class StateVariable(Record):
    """What a `transformWithState` processor declares in `init`."""

    name: str
    kind: Literal["Value", "List", "Map"]
    value: Type
    key: Type | None = None
    has_ttl: bool = False
    is_deleted: bool = False


class OperatorState(Record):
    """The state of one input of a stateful operator."""

    id: str = ""
    """Given when the state is created, and kept through later changes to the query."""
    kind: Kind
    keys: tuple[StateColumn, ...] = ()
    values: tuple[StateColumn, ...] = ()
    conditions: tuple[StateColumn, ...] = ()
    """Expressions that are not stored as columns, but that decide which rows are kept."""
    options: Options = Field(default_factory=dict)
    """Settings that the stored rows depend on."""
    expires: bool = False
    """Whether the watermark expires its rows."""
    lag_ms: int = 0
    """How far joins below it hold its watermark back. Only `inspect` reads this and `results`."""
    results: tuple[StateColumn, ...] = ()
    """The query's aggregate calls that are computed from `values`, such as `avg(v)`."""
    variables: tuple[StateVariable, ...] = ()
    """As the latest run declared them. Each key's state records the types that it was given."""

    @property
    def title(self) -> str:
        return _TITLES.get(self.kind, "{function}").format_map(self.options)

    @property
    def is_weighted(self) -> bool:
        """Whether its last column counts a row's copies, and is null if the row is gone."""
        return self.kind in get_args(WeightedKind)

    @property
    def is_aggregate(self) -> bool:
        return self.kind in ("aggregate", "sessions")

    @property
    def layout(self) -> tuple[object, ...]:
        """Stored rows need no rewriting between two states with equal layouts."""
        columns = (tuple(map(str, each)) for each in (self.keys, self.values, self.conditions))
        return (self.kind, *columns, *sorted(self.options.items()), self.expires)

    def contents(self) -> list[str]:
        """The stored columns other than the keys, for messages."""
        options = [
            form.format(self.options[n]) for n, form in _OPTIONS.items() if n in self.options
        ]
        expiry = ["rows until the watermark"] if self.expires else []
        return [*map(str, self.values + self.conditions), *options, *expiry]


class StateSchema(Record):
    operators: tuple[OperatorState, ...] = ()
    """In the order of `Commit.state`."""
    source_types: dict[str, str] = Field(default_factory=dict)
    """The type of each source column that the operators read."""
    query: str = ""
    """In the output mode `changes`, a digest of all that the query computes. A row can only be
    taken back by the query that gave it."""

    @classmethod
    def of(cls, operators: Iterable[OperatorState], source_types: Mapping[str, str] = {}) -> Self:
        """Numbers the operators of each kind: `aggregate`, `aggregate_2` and so on."""
        seen, numbered = Counter[str](), []
        for each in operators:
            seen[each.kind] += 1
            id_ = f"{each.kind}_{seen[each.kind]}" if seen[each.kind] > 1 else each.kind
            numbered.append(each.model_copy(update={"id": id_}))
        return cls(operators=tuple(numbered), source_types=dict(source_types))

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        return cls.model_validate(stored)

    def to_json(self) -> Json:
        return self.model_dump(mode="json", exclude_defaults=True)

    @property
    def layout(self) -> list[tuple[object, ...]]:
        return [each.layout for each in self.operators]
