from dataclasses import replace

import pytest
from tailrace.connectors.protocols.sources import Lag
from tailrace.monitor.events import Counts, ExecutorLoad, Progress, StepWork
from tailrace.monitor.status import DriverStatus
from tailrace.ui.diagnosis import DiagnosisInputs, diagnose
from tailrace.ui.graph import GraphNode

PARTS = [
    GraphNode(id="in", kind="source", title="clicks"),
    GraphNode(id="mark", kind="step", title="Watermark", watermark="views"),
    GraphNode(id="call", kind="python", title="Python", lines=["Call Python: score(x)"]),
    GraphNode(id="sum", kind="stateful", title="Aggregate", lines=["Aggregate sum(x) by k"]),
    GraphNode(id="sink:db", kind="sink", title="db"),
]
STATUS = DriverStatus(
    has_worked=True,
    has_batch=True,
    stalled_s=0.1,
    retrying=None,
    scheduling_delay_s=0,
    lags={"clicks": Lag(1000, 2)},
    executors=2,
    wanted_executors=2,
    advised_executors=None,
    failures={},
)
BEHIND = {"scheduling_delay_s": 12}


def batch(steps=(), keyed=(50, 50), **changes):
    """Of four seconds, on two executors, unless it is changed."""
    usual = Progress(
        batch=1,
        time_ms=0,
        sources={},
        state=[],
        counts=Counts(),
        totals=Counts(),
        duration_s=4,
        checkpoint_s=0.1,
        cpu_s=0,
        scheduling_delay_s=0,
        batch_watermark_ms=0,
        watermark_ms=None,
        watermark_held_by=None,
        input_bytes=0,
        backlog_bytes=0,
        executors=2,
        reading_executors=2,
        steps={name: StepWork(seconds=s) for name, s in ({"in": 0.2} | dict(steps)).items()},
        loads=[ExecutorLoad(500, rows, 0) for rows in keyed],
    )
    return replace(usual, **changes)


def said(one, status=(), **facts):
    known = DiagnosisInputs(parts=PARTS, batches=[one] * 3, status=replace(STATUS, **dict(status)))
    found = diagnose(replace(known, **facts))
    return f"{found.level} {found.part} {found.headline}. {found.detail}"


@pytest.mark.parametrize(
    ("one", "expected"),
    [
        (
            batch({"sink:db": 6}),
            "sink:db Behind by 12 s. The sink db is slowest: writing takes 75%",
        ),
        (batch(checkpoint_s=3.1, publish_s={"db": 3}), "The sink db is slowest"),
        (batch(checkpoint_s=3.1, publish_s={"db": 1}), "The checkpoint's store is slowest"),
        (batch({"in": 7}), "in Behind by 12 s. Reading and decoding the source clicks takes 88%"),
        (batch({"call": 7}), "“Call Python: score(x)” takes 88% of the time."),
        (batch({"sum": 7}), "“Aggregate sum(x) by k” takes 88% of the time."),
        (batch(), "Coordination takes 95%"),
        # Two executors' five seconds pass in less time than the driver's three.
        (batch({"call": 5}, duration_s=6, checkpoint_s=3, publish_s={"db": 3}), "The sink db"),
    ],
)
def test_a_query_that_is_behind_is_told_what_takes_its_time(one, expected):
    assert expected in (text := said(one, BEHIND))
    assert text.startswith("warning") and "skew" not in text


def test_skew_is_blamed_only_where_the_time_goes():
    assert "one of 2 executors gets 95%" in said(batch({"sum": 4}, keyed=(95, 5)), BEHIND)
    assert "skew" not in said(batch({"in": 7}, keyed=(95, 5)), BEHIND)


def test_a_limit_is_blamed_only_if_there_is_time_to_spare():
    one, limits = batch({"sink:db": 6}), {"clicks": "maxOffsetsPerTrigger"}
    held = "maxOffsetsPerTrigger holds the source clicks back"
    assert held in said(one, BEHIND, interval_s=10, limits=limits)
    assert "The sink db" in said(one, BEHIND, interval_s=3, limits=limits)


@pytest.mark.parametrize(
    ("status", "facts", "expected"),
    [
        ({}, {"interval_s": 5}, "good None Keeping up. A batch takes 4 s of the trigger's 5 s."),
        ({}, {"quiet_s": 60, "interval_s": 1}, "good None Keeping up. Waiting for input."),
        ({}, {"interval_s": 1}, "warning None Batches take 4 s, over the trigger's 1 s."),
        (
            {"retrying": "db is down.", "stalled_s": 40},
            {},
            "bad None Retrying for 40 s. db is down.",
        ),
        ({"executors": 0}, {}, "warning None Waiting for executors. None of 2 executors"),
        (
            BEHIND | {"wanted_executors": 5},
            {},
            "warning None Behind by 12 s. Waiting for executors: 2 of 5",
        ),
        ({"receivers": {"clicks": "Refused."}}, {}, "bad in No input from clicks. Refused."),
        ({"stalled_s": 200}, {}, "warning None Stalled. The current batch has run for 3 min."),
        (BEHIND, {"is_bounded": True}, "plain None Working through the input."),
        ({}, {"error": "Traceback\nValueError: no\n"}, "bad None Failed. ValueError: no"),
        ({}, {"has_ended": True}, "plain None Ended."),
        ({}, {"batches": []}, "plain None Starting."),
    ],
)
def test_how_a_query_stands(status, facts, expected):
    assert said(batch(), status, **facts).startswith(expected)


def test_an_epoch_is_meant_to_last_as_long_as_its_interval():
    assert said(batch(is_epoch=True), interval_s=3.9).startswith("good")


def test_rows_that_flow_within_a_long_epoch_are_not_taken_for_silence():
    epoch = batch(is_epoch=True, watermark_ms=5)
    assert "up to 5 min apart" in said(epoch, epoch_s=300, quiet_s=200, watermark_still_s=500)
    assert "as they arrive" in said(epoch, epoch_s=4, quiet_s=6)
    assert "Waiting for input" in said(epoch, epoch_s=300, quiet_s=700)


def test_a_watermark_is_held_only_if_it_stands_still_while_rows_come():
    one = batch(watermark_ms=5, watermark_held_by="views")
    held = "warning mark The watermark has not moved for 90 s. views holds it back"
    assert said(one, watermark_still_s=90).startswith(held)
    assert said(one, watermark_still_s=1).startswith("good")
    assert said(one, watermark_still_s=90, quiet_s=90).startswith("good")
    assert said(batch(), watermark_still_s=90).startswith("good")
