"""CONVERT TO DELTA, which gives a folder of Parquet files a log and rewrites none of them."""

from collections.abc import Sequence
from posixpath import dirname
from urllib.parse import quote

from tailrace.catalog.definitions import TableDefinition
from tailrace.checkpoint.records import Json
from tailrace.connectors.delta import properties, transaction
from tailrace.connectors.delta.alterations import column_field
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.layout import TableLayout, naming
from tailrace.connectors.files.partitions import values_file_of, values_in
from tailrace.errors import Refused
from tailrace.storage import FileStatus, Storage


def convert(table: TableDefinition, files: Sequence[FileStatus], storage: Storage) -> None:
    """The files get no statistics, so a query skips them only by their partitions."""
    assert table.location
    folder, by = TableFolder.at(table.location, storage), table.partition_columns
    with naming(folder):
        struct = {"type": "struct", "fields": list(map(column_field, table.columns))}
        if (layout := TableLayout.new(struct, by, properties.checked(table.properties))).is_mapped:
            raise Refused("cannot have column mapping before it is converted. Set it afterwards.")
    actions = [
        *layout.actions_after(None, description=table.comment),
        *(_add(f, by) for f in files),
    ]
    metrics = {"numConvertedFiles": len(files)}
    # If another process has made the log meanwhile, the folder is converted all the same.
    transaction.create(folder, transaction.Transaction("CONVERT", {}, actions, metrics))


def _add(file: FileStatus, partition_by: Sequence[str]) -> Json:
    found = {name.lower(): text for name, text in values_in(dirname(file.key)).items()}
    if list(found) != [name.lower() for name in partition_by]:
        raise Refused(
            f"[DELTA_UNEXPECTED_PARTITION_COLUMN_FROM_FILE_NAME] {file.key} is partitioned by "
            f"({', '.join(found)}). Give just those columns, with their types, in PARTITIONED BY."
        )
    if values_file_of(file.key):
        raise Refused(
            f"{file.key} has a partition value that its folder's name does not hold in full. Read "
            "the files, and write them as delta."
        )
    add = {
        "path": quote(file.key, safe="/="),
        "partitionValues": dict(zip(partition_by, found.values(), strict=True)),
        "size": file.size,
        "modificationTime": int(file.modified_s * 1000),
        "dataChange": True,
    }
    return {"add": add}
