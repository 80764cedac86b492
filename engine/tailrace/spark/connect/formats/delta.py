"""Delta Lake tables: the options of a write, and the settings that apply to each commit."""

import re

from tailrace.connectors.mutable.protocol import MutableTable, OpenTable
from tailrace.errors import QueryError
from tailrace.spark.connect.formats import FORMATS, Fields, Format, Write
from tailrace.spark.connect.formats.delta_reads import read_delta
from tailrace.spark.connect.options import Options
from tailrace.spark.connect.session import ClientSession
from tailrace.sql.table_sql import TableSql

SETTING = "spark.databricks.delta."
_AUTO_MERGE = f"{SETTING}schema.autoMerge.enabled"
_APP_ID, _VERSION = f"{SETTING}write.txnAppId", f"{SETTING}write.txnVersion"
_USER_METADATA, _DEFAULTS = f"{SETTING}commitInfo.userMetadata", f"{SETTING}properties.defaults."
_OVERWRITES = "spark.sql.sources.partitionOverwriteMode"


def _write(write: Write) -> Fields:
    options, settings = write.options, write.session.settings
    if write.mode != "overwrite":
        options.only(dataChange="true")
    options.take("maxRecordsPerFile", "optimizeWrite")
    overwrites_schema = options.flag("overwriteSchema")
    chosen = options.take("partitionOverwriteMode")
    is_dynamic = (chosen or settings.get(_OVERWRITES) or "").lower() == "dynamic"
    if write.is_stream:
        options.refuse("replaceWhere")
    elif write.mode != "overwrite":
        options.take("replaceWhere")  # As in Spark.
    elif options.peek("replaceWhere") and (overwrites_schema or (chosen and is_dynamic)):
        raise QueryError("replaceWhere goes with neither overwriteSchema nor a dynamic overwrite.")
    # Spark's complete mode replaces every partition.
    is_dynamic = is_dynamic and write.mode == "overwrite" and not options.peek("replaceWhere")
    given = {f"delta.{name}": value for name, value in options.take_prefixed("delta.").items()}
    fields = {
        "path": options.need("path"),
        "partitionBy": write.partition_by,
        "mergeSchema": options.flag("mergeSchema", default=settings.is_on(_AUTO_MERGE)),
        "overwriteSchema": overwrites_schema,
        "partitionOverwriteMode": "dynamic" if is_dynamic else "static",
        "properties": default_properties(write.session) | given,
        "compact": options.flag("autoCompact", default=_compacts(write.session)),
        "userMetadata": options.take("userMetadata") or settings.get(_USER_METADATA),
    }
    return {"delta": fields}


def _compacts(session: ClientSession) -> bool:
    return (session.settings.get(f"{SETTING}autoCompact.enabled") or "").lower() != "false"


def default_properties(session: ClientSession) -> dict[str, str]:
    """For a new table."""
    chosen = session.settings.changed.items()
    return {f"delta.{k.removeprefix(_DEFAULTS)}": v for k, v in chosen if k.startswith(_DEFAULTS)}


def transaction_of(session: ClientSession, options: Options) -> tuple[str, int] | None:
    """Delta Lake ignores a repeated write that has the same txnAppId and txnVersion."""
    writer, version, settings = (
        options.take("txnAppId"),
        options.take("txnVersion"),
        session.settings,
    )
    if writer is None and version is None and options.format_name == "delta":
        writer, version = settings.get(_APP_ID), settings.get(_VERSION)
        if settings.is_on(f"{_VERSION}.autoReset.enabled"):
            settings.changed.pop(_VERSION, None)
    if writer is None and version is None:
        return None
    if not (writer and version and re.fullmatch("[0-9]{1,19}", version) and int(version) < 2**63):
        raise QueryError(
            "txnAppId and txnVersion go together, and the version is a BIGINT from 0 up."
        )
    return writer, int(version)


def opener(
    session: ClientSession,
    path: str,
    transaction: tuple[str, int] | None,
    note: str | None,
    *,
    rearranges: bool = False,
) -> OpenTable:
    from tailrace.connectors.delta.compaction import after_commit
    from tailrace.connectors.delta.folder import TableFolder
    from tailrace.connectors.delta.mutable import DeltaRows
    from tailrace.connectors.delta.snapshot import existing

    folder, sql = (
        TableFolder.at(path, session.storage_at(path)),
        TableSql(session.settings.semantics),
    )
    recorded = dict([transaction] if transaction else [])

    def open_table() -> MutableTable | None:
        snapshot = existing(folder)
        if any(snapshot.transactions.get(writer, -1) >= n for writer, n in recorded.items()):
            return None
        on_commit = after_commit if _compacts(session) else None
        return DeltaRows(
            snapshot,
            sql,
            recorded=recorded,
            user_metadata=note,
            evolves_schema=session.settings.is_on(_AUTO_MERGE),
            rearranges=rearranges,
            on_commit=on_commit,
        )

    return open_table


def _open_rows(session: ClientSession, options: Options) -> OpenTable:
    note = session.settings.get(_USER_METADATA)
    return opener(session, options.need("path"), transaction_of(session, options), note)


FORMATS["delta"] = Format(read=read_delta, write=_write, open_rows=_open_rows)
