"""RESTORE: a new version with the rows and the definition of an old one."""

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta import deletion_vectors
from tailrace.connectors.delta.actions import file_id, removal
from tailrace.connectors.delta.layout import require_writable
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.connectors.delta.transaction import Transaction, commit
from tailrace.errors import Refused
from tailrace.storage.concurrency import map_concurrently

_NEVER_GO_BACK = ("delta.columnMapping.maxColumnId", "delta.enableInCommit", "delta.inCommit")


def restore(newest: Snapshot, old: Snapshot) -> dict[str, int]:
    """Returns its metrics, by Delta Lake's names."""
    require_writable(newest)
    now, then = ({file_id(add): add for add in each.files} for each in (newest, old))
    added = [add | {"dataChange": True} for key, add in then.items() if key not in now]
    removed = [add for key, add in now.items() if key not in then]
    _require_present(old, added)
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


def _require_present(old: Snapshot, adds: list[Json]) -> None:
    def if_missing(path: str) -> str | None:
        store, key = old.folder.locate(path)
        return None if store.stat(key) else path

    vectors = (deletion_vectors.path_of(v) for add in adds if (v := add.get("deletionVector")))
    paths = [*(add["path"] for add in adds), *filter(None, vectors)]
    if missing := [
        *filter(None, map_concurrently(if_missing, paths, is_remote=old.store.is_remote))
    ]:
        raise Refused(
            f"Version {old.version} of {old.folder} cannot be restored, because files such as "
            f"{missing[0]} have gone, probably by VACUUM. Nothing was changed. Use a newer version."
        )
