"""The table features that a reader must know."""

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta.folder import TableFolder
from tailrace.errors import Refused

_READABLE = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "variantType", "variantShredding"),
}


def require_readable(folder: TableFolder, protocol: Json) -> None:
    version, features = protocol["minReaderVersion"], protocol.get("readerFeatures") or ()
    unknown = sorted(name for name in features if name.removesuffix("-preview") not in _READABLE)
    if unknown or version > 3:
        what = ", ".join(unknown) or f"reader version {version}"
        raise Refused(
            f"[DELTA_UNSUPPORTED_FEATURES_FOR_READ] The Delta table at {folder.url} uses {what}, "
            "which Tailrace cannot read. Remove it with ALTER TABLE ... DROP FEATURE in Spark, or "
            "use a copy of the table."
        )
