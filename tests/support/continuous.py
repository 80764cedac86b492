"""Driving a `LocalQuery` in continuous mode."""

import time

OFTEN, NEVER = {"continuous": "20ms"}, {"continuous": "100000 hours"}


def flow_until(query, condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, f"It did not come to that. {query.warnings}"
        if not query.loop.step():
            time.sleep(0.005)


def drain_flow(query):
    """Cut a last epoch, and finish in batches."""
    query.loop.program.allows_continuous = False
    query.drain()
