"""Whether a checkpoint that has yet to begin would repeat what its sinks have.

Recovery would find that too, but only once the checkpoint is written and any run is replaced.
"""

import uuid
from contextlib import closing
from dataclasses import replace

from tailrace.checkpoint.records import Origin
from tailrace.checkpoint.restore import Past, read_past
from tailrace.connectors.guard import UnknownOutput
from tailrace.dataflow.sinks import open_sinks
from tailrace.driver.guards import Guards
from tailrace.driver.lineage import author_of
from tailrace.driver.publisher import empty_commit
from tailrace.driver.startup.launch import Launch


def check_earlier_output(launch: Launch, past: Past) -> None:
    """Writes nothing."""
    try:
        if _is_new(past):
            _check(launch, past)
    except UnknownOutput:
        # The output may be that of a driver that has started since `past` was read.
        if _is_new(read_past(launch.storage, launch.checkpoint, launch.savepoint)):
            raise


def _is_new(past: Past) -> bool:
    return bool(past.savepoint) or not past.has_begun


def _check(launch: Launch, past: Past) -> None:
    query_id, start, origin = uuid.uuid4().hex, empty_commit(), None
    if saved := past.savepoint:
        start = saved.commit
        origin = Origin(savepoint=past.url, query_id=saved.metadata.query_id, batch=start.batch)
    if author := author_of(launch, query_id, origin, require_owner=lambda: None):
        guards = Guards(job := launch.job(query_id, author.signature), author)
        guards.recover(start, is_published=True)
        guarded = {name: job.destinations[name] for name in guards.of_sinks}
        for sink in open_sinks(replace(job, destinations=guarded), guards.of_sinks).values():
            with closing(sink):
                sink.check_markers()
