"""The `delta.*` properties that a new or altered table may be given."""

import re
from collections.abc import Mapping

from tailrace.connectors.delta import settings
from tailrace.errors import Refused, excerpt, suggest

_FLAG, _COUNT, _ANY = "true|false", r"[1-9]\d{0,8}", ".*"
_DURATIONS = (
    *("logRetentionDuration", "deletedFileRetentionDuration", "setTransactionRetentionDuration"),
    *("checkpointRetentionDuration", "sampleRetentionDuration"),
)
_FLAGS = (
    *("appendOnly", "enableChangeDataFeed", "enableDeletionVectors", "enableTypeWidening"),
    *("enableInCommitTimestamps", "enableExpiredLogCleanup", "enableFullRetentionRollback"),
    *("autoOptimize", "autoOptimize.optimizeWrite", "randomizeFilePrefixes"),
    *("checkpoint.writeStatsAsJson", "checkpoint.writeStatsAsStruct", "tuneFileSizesForRewrites"),
)
_VALUES = {
    **dict.fromkeys(_DURATIONS, _ANY),
    **dict.fromkeys(_FLAGS, _FLAG),
    **dict.fromkeys(("checkpointInterval", "randomPrefixLength"), _COUNT),
    "autoOptimize.autoCompact": f"{_FLAG}|auto|legacy",
    "checkpointPolicy": "classic|v2",
    "columnMapping.mode": "none|name|id",
    "dataSkippingNumIndexedCols": rf"-1|0|{_COUNT}",
    "dataSkippingStatsColumns": _ANY,
    "dataSkippingStringPrefixLength": _COUNT,
    "isolationLevel": "Serializable|WriteSerializable",
    "minReaderVersion": "[1-3]",
    "minWriterVersion": "[1-7]",
    "targetFileSize": _ANY,
    # Tailrace cannot keep these up once they are on.
    "enableRowTracking": "false",
    "enableIcebergCompatV1": "false",
    "enableIcebergCompatV2": "false",
    "compatibility.symlinkFormatManifest.enabled": "false",
    "universalFormat.enabledFormats": "",
}
_NAMES = {f"delta.{name.lower()}": f"delta.{name}" for name in _VALUES}
FEATURE = "delta.feature."


def canonical_name(name: str) -> str:
    return _NAMES.get(name.lower(), name)


def checked(given: Mapping[str, str]) -> dict[str, str]:
    """Under Delta's own spelling of their names."""
    found = {canonical_name(name): value for name, value in given.items()}
    for name, value in found.items():
        own = name.removeprefix("delta.")
        if not name.lower().startswith("delta.") or name.lower().startswith(FEATURE):
            continue
        if own not in _VALUES:
            raise Refused(
                f"[DELTA_UNKNOWN_CONFIGURATION] The table property {excerpt(name)} is not "
                f"supported. Remove it.{suggest(name, _NAMES.values())}"
            )
        if not re.fullmatch(form := _VALUES[own], value, re.IGNORECASE | re.DOTALL):
            wanted = "a number in its range" if "[" in form else " or ".join(form.split("|"))
            raise Refused(
                f"The table property {name} is not supported as {excerpt(value)}. Remove it"
                + (f", or set it to {wanted}." if wanted else ".")
            )
        if own in _DURATIONS:
            settings.duration_ms(found, name, "")
        elif own == "targetFileSize":
            settings.size_bytes(found, name, 1)
    return found
