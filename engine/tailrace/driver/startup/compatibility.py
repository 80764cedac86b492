"""Whether a query can continue from the checkpoint of an earlier one, and with which state."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tailrace.checkpoint import migrations
from tailrace.checkpoint.records import Commit, Json, QueryShape
from tailrace.dataflow.state_schema import OperatorState, StateColumn, StateSchema
from tailrace.datatypes.semantics import Semantics
from tailrace.driver.startup.state_changes import holds_raw_bits, is_allowed_change
from tailrace.errors import Refused

Difference = tuple[str, object, object]
"""A verb, and what follows it for the new query and for the old one."""
WAYS_ON = (
    "Undo that change, or set spec.checkpoint.onIncompatibleChange to rebuild, which replays the "
    "sources. Or set a new spec.checkpoint.location, with new or emptied sinks, to start over."
)


@dataclass(frozen=True)
class StateMatch:
    """How the saved state becomes the state of the new query."""

    positions: list[int]
    """For each of the query's operators, its position in the saved state."""
    schema: Json
    """The query's schema, with the ids of the saved operators."""
    needs_rewrite: bool

    def applied(self, saved: Commit) -> Commit:
        """Reorders the commit's state. An empty key encoding makes the next batch rewrite it."""
        state = [saved.state[n] for n in self.positions]
        encoding = "" if self.needs_rewrite else saved.key_encoding
        return saved.model_copy(update={"state": state, "key_encoding": encoding})


def require_compatible(location: str, saved: QueryShape, wanted: QueryShape) -> StateMatch:
    old, new = StateSchema.from_json(saved.state), StateSchema.from_json(wanted.state)
    positions = _positions(old, new)
    matched = [old.operators[n] for n in positions]
    comparable = StateSchema.from_json(migrations.comparable(wanted.state, saved.state, positions))
    for what, now, before in _differences(saved, wanted, matched, comparable.operators):
        raise Refused(
            f"The query {what} {now}, but the checkpoint at {location} was written by one that "
            f"{what} {before}. Nothing was written. {WAYS_ON} "
            "`tailrace plan` says what a rebuild would replay."
            + (f" {change}" if (change := changed_rules(saved, wanted)) else "")
        )
    if old.query != new.query:
        raise Refused(
            f"The query has changed since it wrote the checkpoint at {location}. With outputMode "
            "changes, it could not take back the rows that the old one gave. Nothing was written. "
            "Undo the change, or set a new spec.checkpoint.location, with new or emptied sinks."
        )
    pairs = list(zip(matched, new.operators, strict=True))
    operators = tuple(now.model_copy(update={"id": before.id}) for before, now in pairs)
    return StateMatch(
        positions,
        new.model_copy(update={"operators": operators}).to_json(),
        needs_rewrite=any(before.layout != now.layout for before, now in pairs),
    )


def changed_rules(saved: QueryShape, wanted: QueryShape) -> str | None:
    """A sentence on the settings that decide what the query means, if they have changed."""
    before, now = (Semantics.of_saved(shape.semantics).described() for shape in (saved, wanted))
    if before == now:
        return None
    pairs = [(a, b) for a, b in zip(before, now, strict=True) if a != b]
    old, new = (", ".join(side) for side in zip(*pairs, strict=True))
    return f"The checkpoint was written with {old}, and the query now has {new}."


def _positions(old: StateSchema, new: StateSchema) -> list[int]:
    """Operators that have only changed places keep their state, if no two are alike."""
    before, now = old.layout, new.layout
    if set(before) == set(now) and len(set(before)) == len(before) == len(now):
        return list(map(before.index, now))
    return list(range(len(before)))


def _differences(
    saved: QueryShape,
    wanted: QueryShape,
    old: Sequence[OperatorState],
    new: Sequence[OperatorState],
) -> Iterator[Difference]:
    if wanted.sources.keys() != saved.sources.keys():
        yield "reads the sources", _listed(sorted(wanted.sources)), _listed(sorted(saved.sources))
    for name, source in wanted.sources.items():
        if source != saved.sources[name]:
            yield f"reads {name} from", source, saved.sources[name]
    titles = [[each.title for each in operators] or ["nothing"] for operators in (new, old)]
    if titles[0] != titles[1]:
        yield "has state for", _listed(titles[0]), _listed(titles[1])
    if new and wanted.output_mode != saved.output_mode:
        yield "has outputMode", wanted.output_mode, saved.output_mode
    if new and wanted.time_zone != saved.time_zone:
        yield "has timeZone", wanted.time_zone, saved.time_zone
    for before, now in zip(old, new, strict=True):
        yield from _operator_differences(before, now)
    # Other differences between the modes show in the types, or are errors in one of them.
    sizes = [-1 if Semantics.of_saved(s.semantics).counts_null else "null" for s in (wanted, saved)]
    columns = (column for each in new for column in (*each.keys, *each.values, *each.conditions))
    if sizes[0] != sizes[1] and any(c.term.calls("size", "cardinality") for c in columns):
        yield "keeps state in which the size of null is", sizes[0], sizes[1]


def _operator_differences(old: OperatorState, new: OperatorState) -> Iterator[Difference]:
    if not _may_follow_all(old.keys, new.keys, is_key=True):
        verb = "groups by" if new.is_aggregate else "has the keys"
        yield verb, _listed(new.keys), _listed(old.keys)
    follows = partial(_may_follow_all, is_aggregate=new.is_aggregate)
    if (
        (old.kind, old.options, old.expires) != (new.kind, new.options, new.expires)
        or not (follows(old.values, new.values) and follows(old.conditions, new.conditions))
        # The engine cannot widen what a Python function stores.
        or (new.kind == "function_state" and _listed(old.values) != _listed(new.values))
    ):
        yield "keeps", _listed(new.contents()), _listed(old.contents())
    for before, now in zip(old.values, new.values, strict=True):
        if new.is_aggregate and holds_raw_bits(before):
            for a, b in zip(before.arguments, now.arguments, strict=False):
                if a.type and b.type and str(a.type) != str(b.type):
                    yield "summarises", b, a


def _may_follow_all(
    old: Sequence[StateColumn],
    new: Sequence[StateColumn],
    *,
    is_key: bool = False,
    is_aggregate: bool = False,
) -> bool:
    """Whether every column's change is allowed. Swapping two columns does not count as one."""
    old_texts, new_texts = set(map(str, old)), set(map(str, new))
    return len(old) == len(new) and all(
        str(a) == str(b)
        or (
            not (str(a) in new_texts and str(b) in old_texts)
            and is_allowed_change(a, b, is_key=is_key, is_aggregate=is_aggregate)
        )
        for a, b in zip(old, new, strict=True)
    )


def _listed(items: Iterable[object]) -> str:
    return f"[{'; '.join(map(str, items))}]"
