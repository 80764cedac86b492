"""From a StreamingContext's graph to a launch, with the checkpoint that it should use."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.checkpoint.history import has_started
from tailrace.checkpoint.log import METADATA, numbered
from tailrace.dataflow.graph import CompiledQuery
from tailrace.driver.startup.launch import Launch
from tailrace.errors import Refused
from tailrace.monitor.listener import log
from tailrace.spark.dstream.graph import Graph
from tailrace.spark.dstream.program import DStreamProgram
from tailrace.spec.manifest import Checkpoint, Spec, Trigger
from tailrace.spec.paths import is_remote

if TYPE_CHECKING:
    from tailrace.spark.dstream.context import SparkContext

_FRESH_STARTS = "fresh-starts"


def checkpoint_of(
    context: "SparkContext", label: str, given: str | None, *, resumes: bool
) -> str | None:
    """As in Spark, only `getOrCreate` resumes. But a manifest with a checkpoint always does."""
    host = context.host
    if (own := host.spec.checkpoint) and not (
        given and (is_remote(given) or not host.runtime.in_pod)
    ):
        return f"{own.location.rstrip('/')}/{label}"
    if given is None:
        return None
    storage = context.storage_for(given)
    root = storage.open(given)
    keys = (entry.key.split("/") for entry in root.entries(_FRESH_STARTS))
    newest = max((int(key[1]) for key in keys if key[2:] == [METADATA]), default=0)
    used = storage.open(f"{root.url}/{numbered(_FRESH_STARTS, newest)}") if newest else root
    if resumes or own:
        if not used.stat(METADATA) and any(e.key.startswith("checkpoint-") for e in root.entries()):
            raise Refused(
                f"{root.url} holds a checkpoint of Spark's, which Tailrace cannot read. Name "
                "another folder."
            )
        return used.url
    if not (used.stat(METADATA) or has_started(used)):
        return used.url
    log.warning("Starting afresh beside %s. StreamingContext.getOrCreate would resume.", used.url)
    return f"{root.url}/{numbered(_FRESH_STARTS, newest + 1)}"


def launch_of(
    context: "SparkContext", label: str, graph: Graph, location: str | None
) -> Callable[[str], Launch]:
    own = context.host.spec.checkpoint
    checkpoint = {"location": location, "acceptOutput": own.accept_output if own else []}
    spec = context.host.spec.model_copy(
        update={
            "sources": [each.spec for each in graph.inputs],
            "trigger": Trigger.model_validate({"processingTime": f"{graph.interval_ms}ms"}),
            "checkpoint": Checkpoint.model_validate(checkpoint) if location else None,
        }
    )
    secrets = {name: value for each in graph.inputs for name, value in each.secrets.items()}
    storage = context.session.storage_for(spec, secrets)
    for folder in graph.output_folders:
        storage = replace(storage, s3=storage.s3 or context.storage_for(folder).s3)
    file = Path(context.host.folder, spec.python.file if spec.python else "-")
    return lambda throw_away: Launch(
        name=label,
        job_code=file.read_text(errors="replace") if file.is_file() else "",
        job_labels=(f"app {context.appName}", f"file {file.name}", *graph.output_folders),
        query=_only_sources(spec, graph),
        storage=storage,
        checkpoint=storage.resolve(location or throw_away),
        program=partial(DStreamProgram, context, graph),
    )


def _only_sources(spec: Spec, graph: Graph) -> CompiledQuery:
    return CompiledQuery(
        spec=spec,
        columns=(),
        sources={each.spec.name: each.declared for each in graph.inputs},
        watermarks={},
        tables=[],
        given={},
        statics=[],
        steps=[],
        stages=[],
        sink_plans=[],
        layouts={},
        kernels={},
        outline=[],
    )
