"""Opening a job's sinks. The driver and each executor have their own instances."""

from collections.abc import Mapping

from tailrace.connectors.guard import Guard
from tailrace.connectors.protocols.sinks import Sink, SinkContext
from tailrace.connectors.registry import connector_of
from tailrace.dataflow.messages import Job


def open_sinks(job: Job, guards: Mapping[str, Guard] = {}) -> dict[str, Sink]:
    checkpoint = job.storage.open(job.checkpoint)
    return {
        name: connector_of(each).sink(
            SinkContext(
                **vars(each),
                query_id=job.query_id,
                checkpoint=checkpoint,
                is_continuous=bool(job.query.spec.trigger.continuous),
                is_stream=job.is_stream,
                signature=job.signature,
                guard=guards.get(name),
            )
        )
        for name, each in job.destinations.items()
    }
