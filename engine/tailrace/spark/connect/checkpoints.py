"""Where a job's query keeps its checkpoint, and what an earlier run has left there."""

import uuid

from tailrace.checkpoint import migrated
from tailrace.checkpoint.history import read_history, read_metadata
from tailrace.checkpoint.records import Commit
from tailrace.connectors.files.listing import is_visible
from tailrace.monitor.listener import log
from tailrace.spark.connect.options import Options
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.settings import CHECKPOINTS_ZONE, TIME_ZONE
from tailrace.spark.connect.survey import Survey
from tailrace.spec.loader import validated_as
from tailrace.spec.manifest import Checkpoint
from tailrace.spec.paths import scheme_of


def checkpoint_of(
    session: ClientSession, options: Options, label: str, *, is_named: bool
) -> tuple[Checkpoint | None, bool]:
    """The checkpoint, and whether each start gets a new one, as an unnamed query does in Spark."""
    own, given = session.host.spec.checkpoint, options.take("checkpointLocation")
    root = session.settings.get("spark.sql.streaming.checkpointLocation")
    if starts_afresh := bool(root and not (given or is_named)):
        label = str(uuid.uuid4())
    root = root or (own.location if own else None)
    accepted = (options.take("acceptOutput") or "").replace(",", " ").split()
    location = given or (root and f"{root.rstrip('/')}/{label}")
    fields = {
        "location": location,
        "renamedFrom": options.take("renamedFrom") or (own.renamed_from if own else None),
        "onIncompatibleChange": options.take("onIncompatibleChange")
        or (own.on_incompatible_change if own else "refuse"),
        "acceptOutput": accepted + (own.accept_output if own else []),
    }
    if not location:
        return None, starts_afresh
    checkpoint = validated_as(Checkpoint, fields, "checkpoint")
    folder = _own_folder(session, checkpoint.location, options.peek("path"))
    return checkpoint.model_copy(update={"location": folder}), starts_afresh


def _own_folder(session: ClientSession, location: str, output: str | None) -> str:
    store = session.storage_at(location).open(location)
    is_surveyed = isinstance(session.host.runtime, Survey) and migrated.is_sparks(store)
    if is_surveyed or migrated.last_spark_batch(store) is not None:
        return f"{location.rstrip('/')}/{migrated.FOLDER}"
    return _hidden_in_output(session, location, output)


def _hidden_in_output(session: ClientSession, location: str, output: str | None) -> str:
    """Jobs often keep the checkpoint in their output folder. Spark's readers go by a log there, and
    ours by names, so it moves down into a folder that readers skip."""
    if not output or scheme_of(output) != scheme_of(location):
        return location
    storage = session.storage_at(location)
    url, folder = f"{storage.resolve(location)}/", f"{storage.resolve(output)}/"
    if not url.startswith(folder) or not is_visible(f"{url.removeprefix(folder)}file"):
        return location
    is_sparks = storage.open(location).stat("metadata")  # Starting afresh would repeat rows.
    return location if is_sparks else f"{location.rstrip('/')}/_checkpoint"


def resume(session: ClientSession, checkpoint: Checkpoint) -> Commit | None:
    """Returns the last commit, and makes the checkpoint's time zone this request's default."""
    store = session.storage_at(checkpoint.location).open(checkpoint.location)
    if isinstance(session.host.runtime, Survey) or not (metadata := read_metadata(store)):
        return None
    usual = session.settings.time_zone
    CHECKPOINTS_ZONE.set(metadata.shape.time_zone)  # Each request has a thread of its own.
    if (kept := session.settings.time_zone) != usual:
        log.warning(
            "%s",
            f"The query keeps the time zone {kept} of {store.url}, not this machine's {usual}. "
            f"{TIME_ZONE} overrides that. If the query has state, it then needs a new checkpoint.",
        )
    return read_history(store, metadata).commit
