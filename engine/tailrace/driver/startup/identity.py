"""Whether a query is a later version of the one that a checkpoint belongs to, or another query.

Two queries that took turns on one checkpoint would each get a part of the rows.
"""

import hashlib
from collections.abc import Sequence
from itertools import pairwise

from tailrace.checkpoint.records import Identity
from tailrace.driver.startup.launch import Launch
from tailrace.errors import Refused
from tailrace.spec.manifest import UNNAMED
from tailrace.spec.sinks import Sink

_REMEMBERED = 20


def identity_of(launch: Launch, since_batch: int) -> Identity:
    """A DStream job has no SQL and no columns. Its code and its labels take their places."""
    query = launch.query
    places = [*launch.job_labels, *(_place(sink_plan.spec) for sink_plan in query.sink_plans)]
    return Identity(
        name=launch.name if launch.is_named else None,
        logic=_digest(launch.job_code or query.spec.sql or query.fingerprint),
        sinks=sorted(map(_digest, places)),
        columns=sorted({_digest(column.name.lower())[:4] for column in query.columns}),
        since_batch=since_batch,
    )


def identities_after(launch: Launch, saved: Sequence[Identity], last_batch: int) -> list[Identity]:
    """The identities to store once this launch owns the checkpoint. Refuses another query."""
    wanted, given = identity_of(launch, last_batch), launch.query.spec.checkpoint
    if not saved:
        return [wanted]
    last = saved[-1]
    if _is_same(last, wanted):
        return list(saved)
    if last.name != wanted.name and given and given.renamed_from == (last.name or UNNAMED):
        return [last, wanted]
    if reason := _why_another(saved, wanted):
        advice = f"set spec.checkpoint.renamedFrom to {last.name or UNNAMED}"
        if launch.job_labels:
            advice = "give it the last version's appName or file name, and edit its file"
        elif not wanted.name:
            advice = f"give it a name and {advice}"
        raise Refused(
            f"The checkpoint at {launch.checkpoint} belongs to "
            f"{f'the query {last.name}' if last.name else 'a query with no name'}, and this is "
            f"another one: {reason}. Each would get only a part of the rows. Nothing was written. "
            "Give this query its own spec.checkpoint.location. Or, if it is that query's next "
            f"version, {advice}."
        )
    return [*saved, wanted][-_REMEMBERED:]


def _why_another(saved: Sequence[Identity], wanted: Identity) -> str | None:
    *earlier, last = saved
    if wanted.name and wanted.name == last.name:
        return None
    has_other_logic, has_other_sinks = wanted.logic != last.logic, _apart(wanted.sinks, last.sinks)
    if wanted.name and last.name:
        if any(each.name == wanted.name for each in earlier):
            return f"{wanted.name} had the checkpoint before it, so the two are taking turns"
        if has_other_logic or wanted.sinks != last.sinks:
            part = "logic" if has_other_logic else "sinks"
            return f"it is named {wanted.name}, and has other {part}"
    if has_other_logic and has_other_sinks:
        if wanted.name != last.name:
            return "its name, its logic and its sinks all differ"
        if not wanted.columns:
            return "its code, appName, file name and output folders all differ"
        if _apart(wanted.columns, last.columns):
            return "they have no sink and no column in common"
    return None if wanted.name else _why_alternating(saved, wanted)


def _why_alternating(saved: Sequence[Identity], wanted: Identity) -> str | None:
    """One return to an earlier version is a rollback, unless its sinks have missed batches. A
    version that committed nothing does not count, so a failed change can always be undone."""
    ran = [a for a, b in pairwise([*saved, wanted]) if b.since_batch > a.since_batch]
    if not ran or _is_same(ran[-1], wanted):
        return None
    returns = sum(_is_same(a, wanted) and not _is_same(b, wanted) for a, b in pairwise(ran))
    if returns and _apart(wanted.sinks, ran[-1].sinks):
        return "it had the checkpoint before, with other sinks, so the two are taking turns"
    if returns > 1:
        return "it has had the checkpoint twice before, so the two are taking turns"
    return None


def _is_same(a: Identity, b: Identity) -> bool:
    return (a.name, a.logic, a.sinks) == (b.name, b.logic, b.sinks)


def _apart(these: Sequence[str], those: Sequence[str]) -> bool:
    return set(these).isdisjoint(those)


def _place(sink: Sink) -> str:
    """The sink's path, topic or table, without the server's address."""
    if sink.custom:
        return f"{sink.custom.type} {sink.custom.options.get('function', '')}"
    return f"{sink.kind} {sink.options.target()}"


def _digest(text: str) -> str:
    """Only digests are stored, because SQL and paths may hold secrets."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
