"""The records of a checkpoint. Changing one changes the format: see docs/checkpoints.md."""

import json
import uuid
import zlib
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from tailrace.checkpoint import migrations
from tailrace.errors import QueryError

FORMAT_VERSION = 3

Json = dict[str, Any]


class Record(BaseModel):
    """A field with an alias is stored under that name."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class Blob(NamedTuple):
    """A file in the checkpoint that a record refers to."""

    key: str
    size: int
    crc32: int


class Run(NamedTuple):
    """A state file. Only its rows with a hash from `low_hash` to `high_hash` are live.

    It is a tuple because each batch pickles and encodes thousands of them.
    """

    blob: Blob
    batch: int
    """Orders the runs. A merged run takes the batch of its oldest part."""
    rows: int
    low_hash: int
    high_hash: int
    earliest_us: int | None
    """The smallest time of a row that may still be live, if any has one."""
    latest_us: int | None
    """The greatest time, or None if some row never expires."""
    row_bytes: int
    """The estimated average size of a row."""

    @property
    def size(self) -> int:
        return self.rows * self.row_bytes


class KeptValues(NamedTuple):
    """Of the last `width` columns of stored rows, those that are still wanted, in their order."""

    width: int
    places: list[int]


class StagedFile(Record):
    """An output file, which becomes visible by moving from `staged_key` to `key` below `url`."""

    url: str
    staged_key: Annotated[str, Field(alias="draft")]
    key: str


class Part(Record):
    """Some of a batch's output, durable but not yet visible. Its sink knows what to do with it."""

    value: Json = {}
    blobs: list[Blob] = []
    executor: Annotated[int, Field(alias="lane")] = 0
    """The executor that wrote it. The engine fills this in."""


class Delivery(Record):
    """The output that a committed batch must publish to one sink."""

    connector: str
    parts: list[Part]


class Marker(Record):
    """What a destination records along with a batch's rows."""

    query_id: str
    batch: int
    run_id: str = ""
    """The run that committed the batch. Copies of a checkpoint differ in it."""
    lineage: list[str] = []
    """Fingerprints of the query's input. Queries that share one would repeat each other's rows."""

    def at(self, batch: int) -> "Marker":
        return self.model_copy(update={"batch": batch})


class Receipt(Record):
    """The markers that a destination is expected to hold once a commit is published."""

    marker: Marker | None = None
    before: Marker | None = None
    """The marker that the destination held before the commit."""
    others: dict[str, int] = {}
    """For each other query that wrote there, the last batch whose output has been accepted."""


class Position(Record):
    """How far a source has been read."""

    value: Json
    blobs: list[Blob] = []


class EventTimes(Record):
    """The event times from which a source's watermark is computed. Times are in milliseconds."""

    watermark: int = 0
    greatest: int | None = None
    greatest_by_partition: dict[str, int] = {}
    unfinished: list[str] = []
    """Partitions that the last batch left unread input in."""
    future: list[int] = []
    """Event times that are still ahead of the clock."""
    last_input_at: int | None = None


class QueryShape(Record):
    """What a query must have in common with an earlier one to continue from its checkpoint."""

    sources: dict[str, str]
    state: Json
    """A `StateSchema`."""
    output_mode: str
    time_zone: str = "UTC"
    semantics: dict[str, Any] = {}
    """The other fields of its `Semantics`, where they differ from Spark 4's defaults."""
    former_sources: dict[str, str] = {}
    """Those that the query has lost. One that comes back goes on from its position."""


class Identity(Record):
    """Distinguishes a changed query from an unrelated one. Fields are fingerprints, except
    `name`."""

    name: str | None
    logic: str
    sinks: list[str]
    columns: list[str]
    since_batch: int = 0
    """The last batch that was committed before this version started."""


class Stamp(Record):
    """Ties a record to its query and its place in the log."""

    query_id: str
    nonce: str
    follows: str | None
    """The nonce of the commit before it, if that has one."""


class Slice(Record):
    """The part of one source that a batch reads."""

    ranges: Json
    size: int
    """Roughly how many bytes."""
    unfinished: list[str] = []
    """Partitions with more input than the batch takes."""
    throttled: bool = False
    """Whether a limit set by the user, rather than the default cap, left input behind."""


class Offsets(Record):
    """Everything that a batch depends on, written before it runs."""

    batch: int
    time_ms: int
    inputs: dict[str, Slice]
    watermark_ms: int
    """Closes windows in this batch."""
    late_before_ms: int
    """The previous batch's watermark, which decides what is late."""
    event_times: dict[str, EventTimes]
    program: str
    """A fingerprint of the compiled query."""
    tables: dict[str, str]
    """A fingerprint of each static table's files."""
    stamp: Stamp | None = None

    @property
    def was_capped(self) -> bool:
        """Whether the default cap left input behind, so that the next batch is due at once."""
        return any(part.unfinished and not part.throttled for part in self.inputs.values())


class Commit(Record):
    """Everything needed to continue after a batch. Batch 0 is the query's starting point."""

    batch: int
    positions: dict[str, Position]
    watermark_ms: int = 0
    event_times: dict[str, EventTimes] = {}
    state: list[list[Run]]
    """The live runs of each input of each stateful operator."""
    touched_ms: int = 0
    """The write time given to this batch's state rows, for the TTL. It never decreases."""
    forgotten_ms: int = 0
    """Rows with a write time up to this have expired by the TTL."""
    key_encoding: str
    """A fingerprint of how the runs' keys were encoded and hashed."""
    staged: list[StagedFile] = []
    deliveries: dict[str, Delivery] = {}
    """By the sink's name."""
    receipts: dict[str, Receipt] = {}
    """For each destination that the query has had."""
    behind_since_ms: int | None = None
    """When the oldest input that this batch left unread became due."""
    state_schema: Json | None = None
    """What the runs in `state` hold, if that differs from the schema in the metadata."""
    former_sources: list[str] = []
    """Those that have a position here, though the query no longer reads them."""
    handover_id: str | None = None
    """The latest rebuild that its state descends from."""
    stamp: Stamp | None = None
    kept_values: dict[int, KeptValues] = Field(default={}, exclude=True)
    """By the position in `state`. It is worked out at each start, and applied by the next batch."""

    @property
    def has_output(self) -> bool:
        return bool(self.staged or self.deliveries)

    def blobs(self) -> list[Blob]:
        runs = list({run.blob: None for runs in self.state for run in runs})
        read = [blob for position in self.positions.values() for blob in position.blobs]
        return runs + read + self.output_blobs()

    def output_blobs(self) -> list[Blob]:
        return [b for each in self.deliveries.values() for part in each.parts for b in part.blobs]


class Origin(Record):
    """The savepoint that a checkpoint started from."""

    savepoint: str
    query_id: str
    batch: int


class Handover(Record):
    """The state that a rebuild has made. It stands in for that of the commit with its batch."""

    commit: Commit
    before: QueryShape
    """The shape of commits that do not descend from it. The old driver may make one last."""
    kept_sources: list[str]

    def applied(self, commit: Commit) -> Commit:
        """The commit keeps what concerns its output, and its place in the log."""
        if commit.handover_id == self.commit.handover_id or commit.batch != self.commit.batch:
            return commit
        own = ("staged", "deliveries", "receipts", "stamp")
        return self.commit.model_copy(update={name: getattr(commit, name) for name in own})


class Waypoint(Record):
    """A point that the query passed."""

    starts: dict[str, Json]
    """For each source, how a replay starts from there."""
    greatest_ms: dict[str, int]
    """The greatest event time before it, by a digest of what each watermark observes."""


class Metadata(Record):
    query_id: str
    shape: QueryShape
    start: Commit
    schemas: dict[str, str] = {}
    """The source schemas that were inferred, by the source's name."""
    origin: Origin | None = None
    """If set, the first commit is the savepoint's, and the query never starts from `start`."""
    identities: list[Identity] = []
    """The versions of the query that have run, oldest first."""
    handover: Handover | None = None

    def as_of(self, commit: Commit) -> "Metadata":
        """The metadata with the sources and the state schema that apply to the commit."""
        if self.handover and commit.handover_id != self.handover.commit.handover_id:
            return self.model_copy(update={"shape": self.handover.before})
        every = self.shape.former_sources | self.shape.sources
        read = commit.positions.keys() - set(commit.former_sources)
        own = {
            "state": self.shape.state if commit.state_schema is None else commit.state_schema,
            "sources": {name: each for name, each in every.items() if name in read},
            "former_sources": {
                name: each for name, each in every.items() if name in commit.former_sources
            },
        }
        return self.model_copy(update={"shape": self.shape.model_copy(update=own)})


class Savepoint(Record):
    """A published commit. Its folder has a copy of every file that it needs."""

    metadata: Metadata
    commit: Commit
    blocks: list[Blob]
    """Input that receivers had logged and the commit had not read."""
    created_ms: int

    def blobs(self) -> list[Blob]:
        return [*dict.fromkeys(self.commit.blobs()), *self.blocks]


R = TypeVar("R", bound=Record)


def encode(record: Record) -> bytes:
    """A header line, then the record. The nonce lets a writer recognise its own record."""
    body = json.dumps(record.model_dump(), separators=(",", ":")).encode()
    header = {"format": FORMAT_VERSION, "crc32": zlib.crc32(body), "nonce": uuid.uuid4().hex}
    return json.dumps(header).encode() + b"\n" + body


def is_current(data: bytes) -> bool:
    """Whether a record has this release's format."""
    return data.startswith(b'{"format": %d,' % FORMAT_VERSION)


def decode(data: bytes, kind: type[R], url: str) -> R:
    head, _, body = data.partition(b"\n")
    try:
        header = json.loads(head)
        if header.keys() == {"id"}:
            raise QueryError(
                f"{url} belongs to a checkpoint of Spark's, which Tailrace cannot read as it is. "
                "Carry a PySpark job over with tailrace migrate, or set a new "
                "spec.checkpoint.location."
            )
        if header["format"] > FORMAT_VERSION:
            raise QueryError(
                f"{url} has checkpoint format {header['format']}, but this release reads up to "
                f"{FORMAT_VERSION}. Upgrade Tailrace."
            )
        if header["crc32"] == zlib.crc32(body):
            fields = json.loads(body)
            if header["format"] < FORMAT_VERSION:
                fields = migrations.migrate_record(fields, kind.__name__, header["format"])
            return kind.model_validate(fields)
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise corrupt_record(url, "is truncated or corrupt")


class CorruptRecord(QueryError):
    fault = ""
    """The file, and what is wrong with it."""


_RESTORE = (
    "Restore it from a backup, or set a new spec.checkpoint.location to start over, which reads "
    "the input again and so needs new or emptied sinks."
)


def corrupt_record(url: str, problem: str, advice: str = _RESTORE) -> CorruptRecord:
    error = CorruptRecord(f"The checkpoint file {url} {problem}. {advice}")
    error.fault = f"{url} {problem}"
    return error
