import os

import pytest
from tailrace.connectors.protocols.sources import Lag
from tailrace.driver import cap
from tailrace.monitor.delay import DelayMeter

from tests.support.local import Clock, running


def sample(meter, now_s, units):
    meter.sample(now_s, {"t": Lag(units, shares=1)})


def test_the_delay_is_that_of_the_oldest_sample_not_yet_planned():
    meter = DelayMeter(["t"], interval_s=0)
    sample(meter, 100, 10)
    sample(meter, 101, 20)
    assert meter.delay_s(105) == 5
    meter.plan({"t": 10})
    assert meter.delay_s(105) == 4
    sample(meter, 106, 30)  # During the batch.
    meter.commit()
    meter.plan({"t": 10})
    assert (meter.delay_s(110), meter.arrived_bytes) == (4, 20)
    meter.commit()
    meter.plan({"t": 10})
    assert meter.delay_s(110) == 0


def test_input_is_not_late_before_its_trigger():
    meter = DelayMeter(["t"], interval_s=60)
    sample(meter, 61, 10)
    assert [meter.delay_s(now_s) for now_s in (119, 125)] == [0, 5]


def test_the_delay_survives_a_restart(project, monkeypatch):
    monkeypatch.setattr(cap, "FIRST_BYTES", 100)
    for _ in range(30):
        project.add([{"v": n} for n in range(20)])
    spec, clock = project.spec(project.source("v INT")), Clock()
    with running(spec, clock=clock) as query:
        query.loop.sample()
        query.loop.step()
    clock.ahead_s = 600
    with running(spec, clock=clock) as query:
        query.loop.sample()
        assert query.drain().batches[0].progress.scheduling_delay_s == pytest.approx(600, abs=30)
        assert query.loop.meter.delay_s(clock()) == 0


def test_the_lag_of_files_is_their_unread_bytes(project):
    first = project.add([{"v": 1}])
    with running(project.spec(project.source("v INT"))) as query:
        query.drain()
        size = first.stat().st_size
        os.link(first, project.inbox / "link.json")
        with first.open("a") as file:
            file.write('{"v": 2}\n')
        query.loop.sample()
        assert query.loop.meter.lags["t"].size_bytes == 3 * size
        query.drain().loop.sample()
        assert query.loop.meter.lags["t"].size_bytes == 0
