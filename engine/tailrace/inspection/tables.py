"""The state as tables: one for each input of each stateful operator, from its schema alone."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Commit, Metadata
from tailrace.dataflow.state_schema import OperatorState, StateSchema
from tailrace.datatypes.terms import COLUMN, Term
from tailrace.expressions.tree import Column, Expr, Spelling, make_struct
from tailrace.expressions.unix_time import time_at
from tailrace.inspection.aggregates import column_of, results_of
from tailrace.operators import temporal_join
from tailrace.operators.join import OWN_COLUMNS
from tailrace.planner.logical.nodes import NamedExpr, Scan, project
from tailrace.sql.scope import Relation, ScopeColumn, Visibility
from tailrace.state import rows as state_rows
from tailrace.state.rows import HEADER, TIME

_FIRST, _SESSION_END = len(HEADER), len(HEADER) + 1
_WITHOUT_TABLE = ("function_groups", "model", "rdd_")
_TABLE_PREFIX = re.compile(r"('[^']*')|(?<![\w.])[^\W\d]\w*\.(?=[^\W\d])")


@dataclass(frozen=True)
class StateTable:
    state: OperatorState

    @property
    def name(self) -> str | None:
        """None where there is nothing that SQL can read, such as a DStream's pickles."""
        return None if self.state.kind.startswith(_WITHOUT_TABLE) else self.state.id

    def relation(self) -> Relation:
        stored, values = self._columns()
        stored[HEADER.index(TIME)] = time = _internal("", dt.BIGINT)
        names = distinct(map(_name_of, values))
        hidden = NamedExpr.named(_timestamp(time), self._time_name)
        fields = {n: column for n, column in sorted(stored.items()) if column}
        scan = Scan(table=f"stored_{self.name}", stream=False, fields=fields)
        node = project(scan, [*map(NamedExpr.named, values, names), hidden])
        entries = map(ScopeColumn, node.columns[:-1])
        return Relation(node, (*entries, ScopeColumn(hidden.column, visibility=Visibility.BY_NAME)))

    @property
    def tombstone(self) -> int | None:
        """The column in which a null marks a deleted row."""
        if self.state.kind == "function_state":
            return _FIRST + len(self.state.keys)
        if self.state.is_weighted or self.state.kind == "versions":
            return max(self._columns()[0])
        return _SESSION_END if self.state.kind == "sessions" else None

    def live(self, rows: pa.Table, commit: Commit) -> pa.Table:
        if self.tombstone:
            rows = rows.filter(rows[f"f{self.tombstone}"].is_valid())
        if self.tombstone and self.state.kind != "sessions":  # Its times are timers.
            return rows
        watermark_ms = max(0, commit.watermark_ms - self.state.lag_ms)
        expired_ms = watermark_ms if self.state.expires else commit.forgotten_ms
        return state_rows.unexpired(rows, expired_ms * 1000)

    @property
    def _time_name(self) -> str:
        if self.state.kind == "function_state":
            return "_wakes_at"
        return "_expires_at" if self.state.expires else "_written_at"

    def _columns(self) -> tuple[dict[int, Column | None], list[Expr]]:
        """What is stored, by position, and what is shown."""
        keys, values = (list(map(column_of, each)) for each in (self.state.keys, self.state.values))
        first = _FIRST
        match self.state.kind:
            case "aggregate":
                return self._aggregated(keys, keys, values)
            case "sessions":
                span = next(k for k in keys if k and k.spelling.term.op == "session_window")
                bounds = [_internal(name, dt.BIGINT) for name in ("start", "end")]
                window = make_struct(["start", "end"], list(map(_timestamp, bounds)))
                shown = [window.spelled(span.spelling) if key is span else key for key in keys]
                return self._aggregated(
                    [*bounds, *(k for k in keys if k is not span)], shown, values
                )
            case "join_left" | "join_right":
                columns, first = values, OWN_COLUMNS
            case "waiting_events" | "versions":
                order = [_internal("sequence", dt.BIGINT)] * (self.state.kind == "versions")
                columns, first = [*values, *order], temporal_join.OWN_COLUMNS
            case "ranking":
                columns = values
            case "row_limit":
                columns = [_internal("rows_passed", dt.BIGINT)]
            case "function_state":
                columns = [*keys, _internal("state", dt.BINARY)]
            case "changing_aggregate":
                columns = [*keys, *values[:-1], _internal("rows", dt.BIGINT)]
            case kind if self.state.is_weighted:
                matches = [_internal("matches", dt.BIGINT)] * kind.startswith("changing_join")
                last = _internal("rank" if kind == "top_rows" else "copies", dt.BIGINT)
                columns = [*(values or keys), *matches, last]
            case _:
                columns = keys
        return dict(enumerate(columns, first)), [column for column in columns if column]

    def _aggregated(
        self,
        keys: Sequence[Column | None],
        shown_keys: Iterable[Expr | None],
        values: Sequence[Column | None],
    ) -> tuple[dict[int, Column | None], list[Expr]]:
        results = results_of([value for value in values if value], self.state.results)
        return dict(enumerate([*keys, *values], _FIRST)), [*filter(None, shown_keys), *results]


def state_tables(metadata: Metadata) -> list[StateTable]:
    return list(map(StateTable, StateSchema.from_json(metadata.shape.state).operators))


def distinct(names: Iterable[str]) -> Iterator[str]:
    """Makes names unique by adding numbers."""
    taken: set[str] = set()
    for name in names:
        numbered = (f"{name}_{n}" if n > 1 else name for n in count(1))
        yield (free := next(each for each in numbered if each.lower() not in taken))
        taken.add(free.lower())


def _name_of(value: Expr) -> str:
    """The query's alias, or else the name that Spark gives."""
    term = value.spelling.term
    if term.op in ("window", "session_window"):
        return term.op
    if term.text.startswith("grouping sets "):
        return "grouping_id"
    if value.spelling.shown:
        return value.spelling.shown
    if term.op == COLUMN or (term.op == "field" and "(" not in term.text):
        return term.value.rpartition(".")[2]
    return _TABLE_PREFIX.sub(r"\1", term.text)


def _internal(name: str, kind: dt.Type) -> Column:
    return Column(type=kind, name=name, spelling=Spelling(name, Term.column(name)))


def _timestamp(micros: Column) -> Expr:
    return time_at(dt.TIMESTAMP, micros)
