"""The features that Tailrace can write, and the lowest protocol that a table's features need."""

from collections.abc import Collection, Iterator, Mapping

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta import schema, settings
from tailrace.connectors.delta.properties import FEATURE
from tailrace.errors import Refused

LEGACY = {
    "appendOnly": (1, 2),
    "invariants": (1, 2),
    "checkConstraints": (1, 3),
    "changeDataFeed": (1, 4),
    "generatedColumns": (1, 4),
    "columnMapping": (2, 5),
    "identityColumns": (1, 6),
}
"""Those that a reader and a writer version imply."""
_FOR_READERS = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint"),
    *("vacuumProtocolCheck", "variantType"),
}
# They do not affect a write, or are handled or refused where they apply.
_WRITABLE = {
    *LEGACY,
    *_FOR_READERS,
    *("allowColumnDefaults", "clustering", "domainMetadata", "inCommitTimestamp"),
}
_BY_FLAG = {
    "delta.appendOnly": "appendOnly",
    "delta.enableChangeDataFeed": "changeDataFeed",
    "delta.enableDeletionVectors": "deletionVectors",
    "delta.enableInCommitTimestamps": "inCommitTimestamp",
    "delta.enableTypeWidening": "typeWidening",
}
_VERSIONS = ("delta.minReaderVersion", "delta.minWriterVersion")
_LOWEST: Json = {"minReaderVersion": 1, "minWriterVersion": 1}


def require_writable(writer_version: int, features: Collection[str]) -> None:
    unknown = sorted(name for name in features if name.removesuffix("-preview") not in _WRITABLE)
    if unknown or writer_version > 7:
        raise Refused(
            f"uses {', '.join(unknown) or f'writer version {writer_version}'}, which Tailrace "
            "cannot keep intact. Write to another table, or remove it with ALTER TABLE ... DROP "
            "FEATURE."
        )


def without_protocol(given: Mapping[str, str]) -> dict[str, str]:
    """Properties that only ask for a protocol are not stored."""
    return {k: v for k, v in given.items() if not (k in _VERSIONS or k.lower().startswith(FEATURE))}


def protocol_for(struct: Json, given: Mapping[str, str], old: Json | None = None) -> Json:
    """It is never lower than the old one."""
    old, needed = old or _LOWEST, set(_needed(struct, given))
    versions = [
        (old["minReaderVersion"], old["minWriterVersion"]),
        (int(given.get(_VERSIONS[0], 1)), int(given.get(_VERSIONS[1], 1))),
    ]
    implied = [LEGACY.get(name, (1, 7)) for name in needed]
    reader, writer = map(max, zip(*versions, *implied, strict=True))
    if reader < 3 and writer < 7:
        return {"minReaderVersion": reader, "minWriterVersion": writer}
    for has_reader, has_writer in (each for each in versions if each[1] < 7):
        needed |= {n for n, (r, w) in LEGACY.items() if r <= has_reader and w <= has_writer}
    kept = old.get("writerFeatures") or []
    features = [*kept, *sorted(needed - {name.removesuffix("-preview") for name in kept})]
    if features == old.get("writerFeatures") and reader == old["minReaderVersion"]:
        return old
    protocol = {"minReaderVersion": reader, "minWriterVersion": 7, "writerFeatures": features}
    for_readers = [name for name in features if name.removesuffix("-preview") in _FOR_READERS]
    if reader == 3 or set(for_readers) - {"columnMapping"}:
        protocol |= {"minReaderVersion": 3, "readerFeatures": for_readers}
    return protocol


def _needed(struct: Json, given: Mapping[str, str]) -> Iterator[str]:
    yield from (feature for name, feature in _BY_FLAG.items() if settings.is_on(given, name))
    if given.get("delta.columnMapping.mode", "none").lower() != "none":
        yield "columnMapping"
    if given.get("delta.checkpointPolicy", "").lower() == "v2":
        yield "v2Checkpoint"
    for name in given:
        if name.startswith("delta.constraints."):
            yield "checkConstraints"
        elif name.lower().startswith(FEATURE):
            wanted = name[len(FEATURE) :]
            yield next((each for each in _WRITABLE if each.lower() == wanted.lower()), wanted)
    if not all(field["nullable"] for field in struct["fields"]):
        yield "invariants"
    for _, field in schema.walk(struct):
        if field["type"] == "timestamp_ntz":
            yield "timestampNtz"
        if schema.GENERATED in field["metadata"]:
            yield "generatedColumns"
