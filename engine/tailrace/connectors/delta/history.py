"""What a table's commits say of a writer's transactions, beyond their newest version."""

from collections.abc import Iterable

from tailrace.connectors.delta.actions import Actions, commit_info, of_kind


def transactions(commit: Actions) -> dict[str, int]:
    return {each["appId"]: each["version"] for each in of_kind("txn", commit)}


def bears_on(app_id: str, commit: Actions) -> bool:
    """Whether it may change which of the writer's transactions survive."""
    return _operation(commit) == "RESTORE" or app_id in transactions(commit)


def has_incremented_version(commit: Actions) -> bool:
    """Whether a `DataFrame.write` was recorded with `txnVersion` plus one.

    Release 0.2.0 did that, and logged the write as a streaming update.
    """
    is_ours = commit_info(commit).get("engineInfo") == "Tailrace"
    return is_ours and _operation(commit) == "STREAMING UPDATE"


def surviving_transactions(newest_first: Iterable[Actions], app_id: str) -> dict[str, int] | None:
    """The transactions of the writer's last commit that survives a RESTORE.

    RESTORE removes files but keeps transactions, so the newest ones may stand for lost rows.
    """
    gone: set[str] = set()
    back: set[str] = set()
    surviving = None
    for commit in newest_first:
        added, removed = ({a["path"] for a in of_kind(kind, commit)} for kind in ("add", "remove"))
        is_undone = added & gone or removed & back
        if app_id in (recorded := transactions(commit)):
            if not is_undone:
                return surviving and recorded
            surviving = {app_id: recorded[app_id] - 1}
        if _operation(commit) == "RESTORE":
            back |= added - gone
            gone |= removed - back
        elif is_undone:  # Such as an OPTIMIZE, whose file held the rows of those it removed.
            gone |= removed - back
    return surviving


def _operation(commit: Actions) -> str:
    return str(commit_info(commit).get("operation", ""))
