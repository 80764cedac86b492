"""What a table's commits say of a writer's transactions, beyond their newest version."""

from collections.abc import Iterable

from tailrace.checkpoint.records import Json

Actions = list[Json]


def transactions(commit: Actions) -> dict[str, int]:
    return {each["appId"]: each["version"] for each in _of_kind("txn", commit)}


def operation(commit: Actions) -> str:
    return str(_about(commit).get("operation", ""))


def has_incremented_version(commit: Actions) -> bool:
    """Whether a `DataFrame.write` was recorded with `txnVersion` plus one.

    Release 0.2.0 did that, and logged the write as a streaming update.
    """
    return _about(commit).get("engineInfo") == "Tailrace" and operation(commit) != "WRITE"


def surviving_transactions(newest_first: Iterable[Actions], app_id: str) -> dict[str, int] | None:
    """The transactions of the writer's last commit that survives a RESTORE.

    RESTORE removes files but keeps transactions, so the newest ones may stand for lost rows.
    """
    gone: set[str] = set()
    back: set[str] = set()
    surviving = None
    for commit in newest_first:
        added, removed = ({a["path"] for a in _of_kind(kind, commit)} for kind in ("add", "remove"))
        if app_id in (recorded := transactions(commit)):
            if not added & gone:
                return surviving and recorded
            surviving = {app_id: recorded[app_id] - 1}
        elif operation(commit) == "RESTORE":
            back |= added - gone
            gone |= removed - back
        elif added & gone:  # Such as an OPTIMIZE, whose file held the rows of those it removed.
            gone |= removed - back
    return surviving


def _of_kind(kind: str, commit: Actions) -> list[Json]:
    return [action[kind] for action in commit if action.get(kind)]


def _about(commit: Actions) -> Json:
    return next(iter(_of_kind("commitInfo", commit)), {})
