"""Checks that a query could take over from the running one, without disturbing that one."""

import time

from tailrace.driver.rebuild.rebuild import Rebuild, needs_rebuild
from tailrace.driver.startup.launch import Launch, check_outputs, check_paths, no_receiver
from tailrace.driver.startup.takeover import checked_recovery_point
from tailrace.driver.tables import StaticTables


def check_takeover(launch: Launch) -> None:
    """Raises what the query's start would. Writes nothing, and leaves ownership alone."""
    query = launch.query
    check_paths(query.spec, launch.storage)
    check_outputs(launch)
    if needs_rebuild(launch):
        Rebuild(launch).checked()
    else:
        checked_recovery_point(launch, query.shape)
    for source in query.sources.values():
        launch.open_source(source.spec, time.time, lambda _: None, no_receiver)
    StaticTables(query, launch.storage, time.time(), lambda _: None)
