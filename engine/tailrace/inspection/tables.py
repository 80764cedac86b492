"""The state as tables: one for each input of each stateful operator, from the metadata alone."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Commit, Metadata, OperatorShape
from tailrace.expressions.tree import Column, Expr, make_struct
from tailrace.expressions.unix_time import time_at
from tailrace.inspection.aggregates import results_of
from tailrace.inspection.spellings import EVENT_TIME, column_of, distinct, name_of, stored_column
from tailrace.operators.join import OWN_COLUMNS
from tailrace.planner.logical.nodes import Item, Scan, project
from tailrace.sql.scope import Entry, Relation, Visibility
from tailrace.state import rows as state_rows
from tailrace.state.rows import HEADER, TIME

_FORMS = {
    "an aggregate": "aggregate",
    "a session aggregate": "sessions",
    "the left side": "join_left",
    "the right side": "join_right",
    "a deduplication": "deduplication",
    "a DISTINCT": "distinct_values",
    "a window function": "ranking",
    "a LIMIT": "row_limit",
}
_PYTHON = "function_state"
_FIRST, _SESSION_END = len(HEADER), len(HEADER) + 1
_KEPT_FOR = re.compile(r" for (-?\d+) ms$")


@dataclass(frozen=True)
class StateTable:
    name: str | None
    """None where there is nothing that SQL can read, such as a DStream's pickles."""
    form: str | None
    shape: OperatorShape
    lag_ms: int
    names: Mapping[str, str]

    def relation(self) -> Relation:
        stored, values = self._columns()
        stored[HEADER.index(TIME)] = time = stored_column("", dt.BIGINT)
        names = distinct(name_of(value, self.names) for value in values)
        hidden = Item.named(_timestamp(time), self._time_name)
        fields = {n: column for n, column in sorted(stored.items()) if column}
        scan = Scan(table=f"stored_{self.name}", stream=False, fields=fields)
        node = project(scan, [*map(Item.named, values, names), hidden])
        entries = map(Entry, node.columns[:-1])
        return Relation(node, (*entries, Entry(hidden.column, visibility=Visibility.BY_NAME)))

    @property
    def tombstone(self) -> int | None:
        """The column in which a null stands for a row that has gone."""
        return {"sessions": _SESSION_END, _PYTHON: _FIRST + len(self.shape.keys)}.get(
            self.form or ""
        )

    def live(self, rows: pa.Table, commit: Commit) -> pa.Table:
        if self.tombstone:
            rows = rows.filter(rows[f"f{self.tombstone}"].is_valid())
        if self.form == _PYTHON:
            return rows
        watermark_ms = max(0, commit.watermark_ms - self.lag_ms)
        expired_ms = watermark_ms if self._follows_watermark else commit.forgotten_ms
        return state_rows.unexpired(rows, expired_ms * 1000)

    @property
    def _follows_watermark(self) -> bool:
        if self.form in ("aggregate", "sessions"):
            return any(key.endswith(EVENT_TIME) for key in self.shape.keys)
        if self.form in ("join_left", "join_right"):
            return any(map(_KEPT_FOR.search, self.shape.values))
        return bool(self.shape.values)

    @property
    def _time_name(self) -> str:
        if self.form == _PYTHON:
            return "_wakes_at"
        return "_expires_at" if self._follows_watermark else "_written_at"

    def _columns(self) -> tuple[dict[int, Column | None], list[Expr]]:
        """What is stored, by position, and what is shown."""
        keys, values, first = list(map(column_of, self.shape.keys)), self.shape.values, _FIRST
        match self.form:
            case "aggregate":
                return self._aggregated([], keys, keys)
            case "sessions":
                span = next(k for k in keys if k and k.name.startswith("session_window("))
                bounds = [stored_column(name, dt.BIGINT) for name in ("start", "end")]
                window = make_struct(["start", "end"], list(map(_timestamp, bounds)))
                shown = [window.spelled(span.spelling) if key is span else key for key in keys]
                return self._aggregated(bounds, [key for key in keys if key is not span], shown)
            case "join_left" | "join_right":
                own = takewhile(
                    lambda v: not (_KEPT_FOR.search(v) or v.startswith("compared by ")), values
                )
                columns, first = list(map(column_of, own)), OWN_COLUMNS
            case "ranking":
                columns = list(
                    map(column_of, takewhile(lambda v: not v.startswith("the top "), values))
                )
            case "row_limit":
                columns = [stored_column("rows_passed", dt.BIGINT)]
            case _:
                columns = [*keys, *[stored_column("state", dt.BINARY)] * (self.form == _PYTHON)]
        return dict(enumerate(columns, first)), [column for column in columns if column]

    def _aggregated(
        self, bounds: list[Column], keys: list[Column | None], shown: Iterable[Expr | None]
    ) -> tuple[dict[int, Column | None], list[Expr]]:
        values = list(map(column_of, self.shape.values))
        recorded = [column for column in map(column_of, self.names) if column]
        results = results_of([value for value in values if value], recorded)
        return dict(enumerate([*bounds, *keys, *values], _FIRST)), [*filter(None, shown), *results]


def state_tables(metadata: Metadata) -> list[StateTable]:
    shapes = metadata.shape.operators
    forms = [None if metadata.shape.output_mode == "dstream" else _form(each) for each in shapes]
    names = distinct(filter(None, forms))
    return [
        StateTable(form and next(names), form, shape, lag_ms, metadata.names)
        for form, shape, lag_ms in zip(
            forms, shapes, metadata.lags_ms or _lags(shapes), strict=True
        )
    ]


def _form(shape: OperatorShape) -> str | None:
    if any(value.startswith("timers: ") for value in shape.values):
        return _PYTHON
    return next((form for kind, form in _FORMS.items() if shape.kind.startswith(kind)), None)


def _lags(shapes: list[OperatorShape]) -> Iterator[int]:
    """Where they were not recorded: the most that they can be, so that no live row is hidden."""
    below = join = 0
    for shape in shapes:
        yield below
        kept = (int(found[1]) for found in map(_KEPT_FOR.search, shape.values) if found)
        join = max([join, *kept])
        if _form(shape) == "join_right":
            below, join = below + join, 0


def _timestamp(micros: Column) -> Expr:
    return time_at(dt.TIMESTAMP, micros)
