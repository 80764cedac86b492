"""Creating, replacing and altering a table, as the catalog's statements do."""

from collections.abc import Sequence

from tailrace.catalog.definitions import Change, TableDefinition
from tailrace.catalog.tables import TableExists
from tailrace.connectors.delta import properties, transaction
from tailrace.connectors.delta.actions import removal
from tailrace.connectors.delta.alterations import Alteration, column_field
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.layout import MAPPING_MODE, TableLayout, naming
from tailrace.connectors.delta.snapshot import Snapshot, latest
from tailrace.connectors.delta.transaction import Transaction
from tailrace.connectors.delta.writer import is_own_file
from tailrace.connectors.mutable.protocol import Conflict
from tailrace.connectors.mutable.rewriting import despite_conflicts
from tailrace.errors import Refused
from tailrace.storage import Storage


def require_empty(folder: TableFolder) -> None:
    """For a folder in which no table was found. A first write that failed may have left files."""
    # Empty objects are only folder markers, left by S3 consoles and Hadoop.
    found = (e.key for e in folder.store.entries() if e.size and not e.key.startswith((".", "_")))
    foreign = next((key for key in found if not is_own_file(key)), None)
    # Another writer may have created the table and added those files since.
    if foreign and not latest(folder):
        raise Refused(
            f"The Delta table at {folder.url} has no log, but its folder has files, such as "
            f"{foreign}, which VACUUM would delete. Use an empty folder, or run CONVERT TO DELTA "
            "first."
        )


def create(definition: TableDefinition, storage: Storage, *, replace: bool) -> Snapshot:
    assert definition.location
    folder = TableFolder.at(definition.location, storage)
    if odd := next(
        (each for each in definition.partitioning if each.transform != "identity"), None
    ):
        raise Refused(
            f"A Delta table cannot be partitioned by {odd}. Partition it by a generated column."
        )
    return despite_conflicts(lambda: _create(folder, definition, replace))


def _create(folder: TableFolder, definition: TableDefinition, replace: bool) -> Snapshot:
    if (old := latest(folder)) and not replace:
        raise TableExists(folder.url)
    settings, partition_by = properties.checked(definition.properties), definition.partition_columns
    with naming(folder):
        if not definition.columns:
            raise Refused("needs at least one column.")
        struct = {"type": "struct", "fields": list(map(column_field, definition.columns))}
        if not old:
            require_empty(folder)
            layout = TableLayout.new(struct, partition_by, settings)
        else:
            (layout := TableLayout.of(old)).require_features()
            # Old files keep their names for time travel, so mapping stays on, as do timestamps.
            kept = {k: v for k, v in old.settings.items() if k == MAPPING_MODE or "InCommit" in k}
            layout = layout.changed(struct, partition_by, kept | settings)
    actions = layout.actions_after(old, description=definition.comment)
    if old:
        actions += map(removal, old.files)
        return transaction.commit(old, Transaction("REPLACE TABLE", {}, actions, would_read=bool))
    if created := transaction.create(folder, Transaction("CREATE TABLE", {}, actions)):
        return created
    raise Conflict(f"Another writer created {folder} first.")


def alter(snapshot: Snapshot, changes: Sequence[Change]) -> Snapshot:
    """Raises Conflict if the table was altered meanwhile."""
    with naming(snapshot.folder):
        altered = Alteration(snapshot)
        for change in changes:
            altered.apply(change)
        actions = altered.layout().actions_after(snapshot, description=altered.description)
    if not actions:
        return snapshot
    return transaction.commit(snapshot, Transaction(altered.operation, {}, actions))
