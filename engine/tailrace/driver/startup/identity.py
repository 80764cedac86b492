"""Whether a query is a later version of the one that a checkpoint belongs to, or another query.

Two queries that took turns on one checkpoint would each get a part of the rows.
"""

import hashlib
from collections.abc import Sequence

from tailrace.checkpoint.records import Identity
from tailrace.driver.startup.launch import Launch
from tailrace.errors import Refused
from tailrace.spec.manifest import UNNAMED
from tailrace.spec.sinks import Sink

_REMEMBERED = 20


def identity_of(launch: Launch) -> Identity:
    query = launch.query
    return Identity(
        name=launch.name if launch.is_named else None,
        logic=_digest(query.spec.sql or query.fingerprint),
        sinks=sorted(_digest(_place(outlet.spec)) for outlet in query.outlets),
        columns=sorted({_digest(column.name.lower())[:4] for column in query.columns}),
    )


def identities_after(launch: Launch, saved: Sequence[Identity]) -> list[Identity]:
    """What the checkpoint remembers once the launch has taken it. Refuses another query."""
    wanted, given = identity_of(launch), launch.query.spec.checkpoint
    if not saved:
        return [wanted]
    last = saved[-1]
    if last.name != wanted.name and given and given.renamed_from == (last.name or UNNAMED):
        return [last, wanted]
    if reason := _why_another(saved, wanted):
        raise Refused(
            f"The checkpoint at {launch.checkpoint} belongs to "
            f"{f'the query {last.name}' if last.name else 'a query with no name'}, and this is "
            f"another one: {reason}. Each would get only a part of the rows. Nothing was written. "
            "Give this query its own spec.checkpoint.location. Or, if it is that query's next "
            f"version, {'' if wanted.name else 'give it a name and '}set "
            f"spec.checkpoint.renamedFrom to {last.name or UNNAMED}."
        )
    return [*(each for each in saved if each != wanted), wanted][-_REMEMBERED:]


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
    if not (has_other_logic and has_other_sinks):
        return None
    if wanted.name != last.name:
        return "its name, its logic and its sinks all differ"
    if wanted in earlier:
        return (
            "it had the checkpoint before, with other logic and sinks, so the two are taking turns"
        )
    return (
        "they have no sink and no column in common"
        if _apart(wanted.columns, last.columns)
        else None
    )


def _apart(these: Sequence[str], those: Sequence[str]) -> bool:
    return set(these).isdisjoint(those)


def _place(sink: Sink) -> str:
    """Where its rows go, whatever the address of the server and the other settings."""
    options = sink.options
    if sink.custom:
        return f"{sink.custom.type} {sink.custom.options.get('function', '')}"
    names = (options.location(), getattr(options, "topic", None), getattr(options, "table", None))
    return f"{sink.kind} {next(filter(None, names), '')}"


def _digest(text: str) -> str:
    """SQL and paths may hold secrets."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
