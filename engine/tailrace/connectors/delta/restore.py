"""RESTORE: a new version with the rows and the definition of an old one."""

from tailrace.connectors.delta.actions import file_id, removal
from tailrace.connectors.delta.layout import require_writable
from tailrace.connectors.delta.pieces import missing_file
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.connectors.delta.transaction import Transaction, commit
from tailrace.errors import Refused

_NEVER_GO_BACK = ("delta.columnMapping.maxColumnId", "delta.enableInCommit", "delta.inCommit")


def restore(newest: Snapshot, old: Snapshot) -> dict[str, int]:
    """Returns its metrics, by Delta Lake's names."""
    require_writable(newest)
    now, then = ({file_id(add): add for add in each.files} for each in (newest, old))
    added = [add | {"dataChange": True} for key, add in then.items() if key not in now]
    removed = [add for key, add in now.items() if key not in then]
    if missing := missing_file(old.folder, added):
        raise Refused(
            f"Version {old.version} of {old.folder} cannot be restored, because files such as "
            f"{missing} have gone, probably by VACUUM. Nothing was changed. Use a newer version."
        )
    kept = {name: v for name, v in newest.settings.items() if name.startswith(_NEVER_GO_BACK)}
    metadata = old.metadata | {"configuration": old.settings | kept}
    actions = [{"metaData": metadata}, *map(removal, removed), *({"add": add} for add in added)]
    metrics = {
        "tableSizeAfterRestore": sum(add["size"] for add in then.values()),
        "numOfFilesAfterRestore": len(then),
        "numRemovedFiles": len(removed),
        "numRestoredFiles": len(added),
        "removedFilesSize": sum(add["size"] for add in removed),
        "restoredFilesSize": sum(add["size"] for add in added),
    }
    parameters, read = {"version": str(old.version)}, newest.files
    commit(newest, Transaction("RESTORE", parameters, actions, metrics, read, would_read=bool))
    return metrics
