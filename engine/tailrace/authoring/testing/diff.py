"""The differences between a test's actual and expected output."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tailrace.authoring.testing.harness import Outcome
from tailrace.authoring.testing.values import (
    ValueCodec,
    as_mapping,
    at,
    from_arrow,
    name_among,
    quoted,
)
from tailrace.datatypes import Field
from tailrace.errors import QueryError
from tailrace.monitor.text import plural
from tailrace.spec.suites import Expectation, ExpectedRow

_MOST_SHOWN = 20


def differences(
    expected: Expectation, outcome: Outcome, columns: Sequence[Field], notation: ValueCodec
) -> list[str]:
    lines: list[str] = []
    if expected.rows is not None:
        lines += _of_rows(*_as_text(expected, outcome, columns, notation), expected.ordered)
    counts = [
        ("late row", expected.late, outcome.late),
        ("bad record", expected.bad, len(outcome.bad)),
    ]
    for noun, wanted, got in counts:
        if wanted not in (None, got):
            lines.append(f"expected {plural(wanted or 0, noun)}, got {got:,}")
        elif lines and got and wanted is None:
            lines.append(f"also: {plural(got, noun)}")
    if lines and expected.bad != len(outcome.bad):
        lines += (f"bad: {bad.place}: {bad.reason}" for bad in outcome.bad[:_MOST_SHOWN])
    return lines


def _as_text(
    expected: Expectation, outcome: Outcome, columns: Sequence[Field], notation: ValueCodec
) -> tuple[list[str], list[str]]:
    names = [column.name for column in columns]
    with at("ignore"):
        ignored = {name_among(name, names, "column") for name in expected.ignore}

    def shown(values: Sequence[Any]) -> str:
        pairs = zip(columns, values, strict=True)
        return as_mapping(
            (quoted(c.name), notation.show(v, c.type)) for c, v in pairs if c.name not in ignored
        )

    wanted, got = [], list[str]()
    for number, row in enumerate(expected.rows or (), 1):
        with at(f"row {number}"):
            wanted.append(shown(_values(row, columns, notation)))
    for table in outcome.tables:
        lists = (from_arrow(table.column(n), column.type) for n, column in enumerate(columns))
        got += map(shown, zip(*lists, strict=True))
    return wanted, got


def _values(row: ExpectedRow, columns: Sequence[Field], notation: ValueCodec) -> list[Any]:
    names = [column.name for column in columns]
    if isinstance(row, dict):
        if len(set(names)) < len(names):
            raise QueryError("two columns have one name, so write the row as a list.")
        return list(map(notation.read_row(row, columns).get, names))
    if len(row) != len(columns):
        raise QueryError(f"it has {plural(len(row), 'value')} for the columns {', '.join(names)}.")
    pairs = zip(columns, row, strict=True)
    return [notation.read_row({c.name: value}, [c])[c.name] for c, value in pairs]


def _of_rows(wanted: list[str], got: list[str], is_ordered: bool) -> Iterator[str]:
    missing, unexpected = Counter(wanted) - Counter(got), Counter(got) - Counter(wanted)
    if missing or unexpected:
        matching = len(wanted) - missing.total()
        yield f"expected {plural(len(wanted), 'row')}, got {len(got):,}, and {matching:,} matched"
        yield from _listed("missing:   ", list(missing.elements()))
        yield from _listed("unexpected:", list(unexpected.elements()))
    elif is_ordered and wanted != got:
        first = next(n for n, row in enumerate(wanted) if row != got[n])
        yield f"the rows are in another order, from row {first + 1} on"
        yield f"expected: {wanted[first]}"
        yield f"got:      {got[first]}"


def _listed(label: str, rows: list[str]) -> Iterator[str]:
    yield from (f"{label} {row}" for row in rows[:_MOST_SHOWN])
    if len(rows) > _MOST_SHOWN:
        yield f"{label} {len(rows) - _MOST_SHOWN:,} more"
