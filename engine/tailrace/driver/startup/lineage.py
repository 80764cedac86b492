"""Lineage: which queries would repeat each other's rows if they wrote to the same sink.

Two queries are related if they read the same sources and share a name, a checkpoint location or a
plan. They are also related if one started from a savepoint of the other.
"""

import hashlib
import json
import re
import uuid
from collections.abc import Callable

from tailrace.checkpoint.records import Marker, Origin
from tailrace.connectors.guard import RUN_ID_DIGITS, WriterIdentity, own_lineage
from tailrace.driver.startup.launch import Launch
from tailrace.spec.inputs import Source

_TEXT_OR_COLUMN = re.compile(r"('[^']*')|\b(?!f[0-9])[a-z_]+[0-9]+\b(?!\()")


def writer_identity(
    launch: Launch, query_id: str, origin: Origin | None, require_owner: Callable[[], None]
) -> WriterIdentity | None:
    """None if each run starts from scratch, as it does without a checkpoint."""
    query = launch.query
    if query.spec.checkpoint is None or launch.starts_afresh:
        return None
    lineage = [own_lineage(query_id), *([own_lineage(origin.query_id)] if origin else [])]
    # Neither can repeat rows: a new DStream job writes to folders named after new batch times, and
    # pushed input arrives only once.
    if query.sink_plans and not all(each.options.is_pushed for each in query.spec.sources):
        sources = sorted(_described(launch, each.spec) for each in query.sources.values())
        work = [*query.outline, _renumbered(" ".join(each.sql for each in query.statements))]
        work += [each.options.model_dump_json() for each in query.spec.tables]
        names = [launch.name] if launch.is_named else []
        traits = [*names, launch.checkpoint, work]
        lineage += [_fingerprint(sources, trait) for trait in traits]
    run_id = uuid.uuid4().hex[:RUN_ID_DIGITS]
    return WriterIdentity(
        signature=Marker(query_id=query_id, batch=0, run_id=run_id, lineage=lineage),
        checkpoint=launch.checkpoint,
        origin=origin,
        accepted=query.spec.checkpoint.accept_output,
        require_owner=require_owner,
    )


def _described(launch: Launch, source: Source) -> str:
    path = source.options.location()
    what = launch.storage.resolve(path) if path else launch.query.shape.sources[source.name]
    options = source.options
    return f"{what} {options.model_dump_json(include=options.address_fields, exclude_none=True)}"


def _renumbered(sql: str) -> str:
    """Numbers the columns from 0. Their ids depend on the process's other queries."""
    numbers: dict[str, str] = {}
    return _TEXT_OR_COLUMN.sub(
        lambda found: found[1] or numbers.setdefault(found[0], f"c{len(numbers)}"), sql
    )


def _fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]
