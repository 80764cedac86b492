"""Debezium's events in files. Most are those that its own engine gave."""

import base64
import json
import random
from datetime import datetime
from decimal import Decimal

import pytest
from tailrace import QueryError

from tests.answers.debezium import events
from tests.support.debezium import ROWS, SOURCE
from tests.support.local import run


def spec_of(project, sql="SELECT * FROM t", **source):
    return project.spec(project.source(**SOURCE | source), sql, outputMode="changes")


def lines(mode, form):
    return b"".join((value[form] if value else b"null") + b"\n" for _, value in events(mode))


@pytest.mark.parametrize(
    ("mode", "form"),
    [
        *(("precise", form) for form in ("wrapped", "plain", "numeric")),
        *(("string", "wrapped"), ("double", "plain")),
    ],
)
def test_the_table_is_as_in_the_database(project, mode, form):
    project.add(lines(mode, form))
    assert run(spec_of(project)).rows() == ROWS
    assert project.dead_letters() == []


@pytest.mark.parametrize("form", ["wrapped", "plain"])
def test_an_array_of_events_on_a_line_keeps_its_order(project, form):
    project.add(b"[%s]\n" % b",".join(value[form] for _, value in events("precise") if value))
    assert run(spec_of(project, json={"multiLine": False})).rows() == ROWS


def test_many_events_and_pretty_printed_ones(project):
    project.add(lines("precise", "wrapped") * 20 + lines("precise", "plain") * 200)
    last = json.loads(events("precise")[-1][1]["wrapped"])
    last["payload"]["after"]["id"] = 7
    project.add(json.dumps(last, indent=2).encode())
    query = run(spec_of(project, "SELECT id, amount FROM t"))
    assert query.rows() == [*((row[0], row[2]) for row in ROWS), (7, None)]


@pytest.mark.parametrize("options", [{}, {"decimalHandlingMode": "string"}])
def test_digits_that_could_be_base64_need_the_option(project, options):
    project.add(lines("string", "plain"))
    found = run(spec_of(project, debezium=options)).rows()
    assert found == (ROWS if options else ROWS[1:])
    reasons = {"debezium.decimalHandlingMode" in each["reason"] for each in project.dead_letters()}
    assert reasons == (set() if options else {True})


def test_an_event_that_cannot_be_applied_is_a_bad_record(project):
    bad = {
        "its op is 'x'": {"op": "x", "after": {"id": 1}},
        "it has no op": {"id": 1},
        "no row under after": {"op": "u", "before": {"id": 1}},
        "no value for the key id": {"op": "c", "after": {"at": 0}},
        "event has no value": {"op": "d", "before": None},
        "set debezium.timeUnits": {"op": "u", "after": {"id": 1, "at": 10**14}},
        "does not fit decimal(4,2)": {"op": "u", "after": {"id": 1, "n": "fwA="}},
    }
    good = [{"op": "c", "after": {"id": n}} for n in (1, 2)] + [{"op": "m"}]
    moved = {"op": "u", "before": {"id": 2}, "after": {"id": 3, "at": 10**18 + 1999}}
    project.add([*good, *bad.values(), moved])
    source = {"schema": "id INT, at TIMESTAMP_NTZ, n DECIMAL(4, 2)", "primaryKey": ["id"]}
    assert run(spec_of(project, **source)).rows() == [
        (1, None, None),
        (3, datetime(2001, 9, 9, 1, 46, 40, 1), None),
    ]
    letters = project.dead_letters()
    assert [json.loads(each["record"]) for each in letters] == list(bad.values())
    assert [
        part for part, each in zip(bad, letters, strict=True) if part not in each["reason"]
    ] == []


def test_decimals_of_every_length_and_a_named_unit(project, request):
    rng = random.Random(request.config.getoption("--seed"))
    numbers = [rng.choice([1, -1]) * rng.getrandbits(bits) for bits in range(126)]

    def coded(number):
        return base64.b64encode(number.to_bytes(number.bit_length() // 8 + 1, signed=True)).decode()

    rows = ({"id": n, "v": coded(each), "at": 1_000_000} for n, each in enumerate(numbers))
    project.add([{"op": "r", "after": row} for row in rows])
    options = {"decimalHandlingMode": "precise", "timeUnits": {"at": "micros"}}
    source = {"schema": "id INT, v DECIMAL(38, 3), at TIMESTAMP_NTZ", "primaryKey": ["id"]}
    assert run(spec_of(project, debezium=options, **source)).rows() == [
        (n, Decimal(f"{each}e-3"), datetime(1970, 1, 1, 0, 0, 1)) for n, each in enumerate(numbers)
    ]


def test_it_needs_a_key(project):
    with pytest.raises(QueryError, match="a schema and a primaryKey"):
        run(spec_of(project, primaryKey=[]))
