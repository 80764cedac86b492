"""The text of `tailrace plan`: what starting a query would do to its checkpoint."""

from collections.abc import Iterator

from rich.filesize import decimal

from tailrace.checkpoint.restore import read_recovery_point
from tailrace.dataflow.state_schema import StateSchema
from tailrace.driver.rebuild.rebuild import Rebuild, incompatibility, needs_rebuild
from tailrace.driver.startup.compatibility import WAYS_ON
from tailrace.driver.startup.launch import Launch
from tailrace.driver.startup.preflight import check_takeover
from tailrace.driver.startup.source_changes import continues
from tailrace.errors import Refused


def planned_change(launch: Launch) -> Iterator[str]:
    """Raises Refused, after its last line, if the start would be refused."""
    if not launch.query.spec.checkpoint:
        yield "The query has no checkpoint, so each run starts afresh."
        return
    point = read_recovery_point(launch.storage, launch.checkpoint, launch.savepoint)
    if (reason := incompatibility(launch)) is None:
        check_takeover(launch)
    if point.required is None:
        yield f"Start: {point.url} has no batch yet, so there is nothing to keep."
        return
    saved, wanted = point.required.shape, launch.query.shape
    batch = point.savepoint.commit.batch if point.savepoint else point.last_batch
    yield f"The query would go on after batch {batch} of {point.url}."
    for name, source in wanted.sources.items():
        is_kept = continues((saved.former_sources | saved.sources).get(name, ""), source)
        yield f"  Keep the position of {name}" if is_kept else f"  Start the new source {name}"
    yield from (f"  Drop the source {name}" for name in saved.sources if name not in wanted.sources)
    states = [each.title for each in launch.query.state_schema.operators]
    if reason is None:
        yield from (f"  Keep the state of {title}" for title in states)
        return
    before = (each.title for each in StateSchema.from_json(saved.state).operators)
    yield from (f"  Drop the state of {title}" for title in before if title not in states)
    yield from (f"  Rebuild the state of {title}" for title in states)
    yield str(reason).partition(" Nothing was written.")[0]
    for name, size in Rebuild(launch).checked().items():
        yield f"A rebuild would replay about {decimal(size)} of {name}."
    if not needs_rebuild(launch):
        raise Refused(f"As it is, the query would be refused. {WAYS_ON}")
    check_takeover(launch)
