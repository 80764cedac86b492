"""Checks that a query could take over from the running one, without disturbing that one."""

import time

from tailrace.connectors.protocols.sources import Receiver, ReceiverContext
from tailrace.driver.startup.launch import Launch, check_outputs, check_paths
from tailrace.driver.startup.takeover import checked_recovery_point
from tailrace.driver.tables import StaticTables


def check_takeover(launch: Launch) -> None:
    """Raises what the query's start would. Writes nothing, and leaves ownership alone."""
    query = launch.query
    check_paths(query.spec, launch.storage)
    check_outputs(launch)
    checked_recovery_point(launch, query.shape)
    for source in query.sources.values():
        launch.open_source(source.spec, time.time, lambda _: None, _no_receiver)
    StaticTables(query, launch.storage, time.time(), lambda _: None)


def _no_receiver(context: ReceiverContext) -> Receiver:
    raise AssertionError("A source starts its receiver only when it is given a position.")
