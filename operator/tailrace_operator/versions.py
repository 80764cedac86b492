"""Which version of a query should be running, and how soon after its last attempt."""

from tailrace.spec.durations import duration_s
from tailrace.spec.status import Attempt, QueryStatus, Version

from tailrace_operator.observed import Observed


def wanted_version(observed: Observed, status: QueryStatus) -> Version:
    """A query keeps its image through an upgrade of the operator, until its own spec changes."""
    desired, known = observed.desired, status.last_ready
    if known and (known.revision, known.nonce) == (desired.revision, desired.live.restart_nonce):
        return known
    nonce = desired.live.restart_nonce
    return Version(revision=desired.revision, image=observed.default_image, nonce=nonce)


def target_version(observed: Observed, status: QueryStatus) -> Version | None:
    """What should be running: the wanted version, or else the last one that got ready."""
    wanted = wanted_version(observed, status)
    if status.refusal is None:
        return wanted
    return status.last_ready and status.last_ready.model_copy(update={"nonce": wanted.nonce})


def is_final(attempt: Attempt, target: Version) -> bool:
    """Whether the attempt ended for good. Only a change of the spec or the nonce restarts it."""
    if attempt.outcome == "Refused":
        return attempt.version == target
    same = (attempt.version.revision, attempt.version.nonce) == (target.revision, target.nonce)
    return same and attempt.outcome in ("Completed", "Fenced")


def backoff_s(observed: Observed, status: QueryStatus) -> float:
    restart, failures = observed.desired.live.restart, status.failures_in_a_row
    doubled: float = duration_s(restart.backoff) * 2 ** min(failures - 1, 30)
    return min(doubled, duration_s(restart.max_backoff)) if failures else 0


def same_code(one: Version, other: Version | None) -> bool:
    return other is not None and (one.revision, one.image) == (other.revision, other.image)
