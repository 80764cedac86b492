"""Whether a query can continue from the checkpoint of an earlier one, and with which state."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from operator import attrgetter

from tailrace.checkpoint import migrations
from tailrace.checkpoint.records import Commit, Json, KeptValues, QueryShape
from tailrace.dataflow.state_schema import OperatorState, StateColumn, StateSchema
from tailrace.datatypes.semantics import Semantics
from tailrace.driver.startup.source_changes import SourceChanges, is_only_of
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

    positions: list[int | None]
    """For each of the query's operators, its position in the saved state, unless it is new."""
    kept_values: dict[int, KeptValues]
    """For the aggregates whose values have been reordered or reduced, by their positions."""
    schema: Json
    """The query's schema, with the ids of the saved operators."""
    needs_rewrite: bool

    def applied(self, saved: Commit) -> Commit:
        """Reorders the commit's state. An empty key encoding makes the next batch rewrite it."""
        state = [[] if n is None else saved.state[n] for n in self.positions]
        encoding = "" if self.needs_rewrite else saved.key_encoding
        changed = {"state": state, "key_encoding": encoding, "kept_values": self.kept_values}
        return saved.model_copy(update=changed)


def require_compatible(location: str, saved: QueryShape, wanted: QueryShape) -> StateMatch:
    old, new = StateSchema.from_json(saved.state), StateSchema.from_json(wanted.state)
    sources = SourceChanges(saved, wanted)
    positions = _positions(old, new, sources)
    found = [n for n in positions if n is not None]
    known = new.operators
    if None not in positions:
        known = StateSchema.from_json(
            migrations.comparable(wanted.state, saved.state, found)
        ).operators
    matched = [known[k] if n is None else old.operators[n] for k, n in enumerate(positions)]
    pairs = enumerate(zip(matched, known, strict=False))
    kept = {
        n: values for n, (before, now) in pairs if (values := _kept_values(before, now, sources))
    }
    reduced = [_with_values(before, kept.get(n)) for n, before in enumerate(matched)]
    for what, now, before in _differences(sources, reduced, known):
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
    ids = _ids([None if n is None else old.operators[n].id for n in positions], new.operators)
    operators = tuple(
        now.model_copy(update={"id": id_}) for id_, now in zip(ids, new.operators, strict=True)
    )
    return StateMatch(
        positions,
        kept,
        new.model_copy(update={"operators": operators}).to_json(),
        needs_rewrite=any(
            before.layout != now.layout for before, now in zip(matched, new.operators, strict=True)
        ),
    )


def _ids(saved: Sequence[str | None], operators: Sequence[OperatorState]) -> list[str]:
    ids: list[str] = []
    for id_, operator in zip(saved, operators, strict=True):
        unused = (each for n in count(2) if (each := f"{operator.kind}_{n}") not in (*saved, *ids))
        ids.append(id_ or next(unused))
    return ids


def changed_rules(saved: QueryShape, wanted: QueryShape) -> str | None:
    """A sentence on the settings that decide what the query means, if they have changed."""
    before, now = (Semantics.of_saved(shape.semantics).described() for shape in (saved, wanted))
    if before == now:
        return None
    pairs = [(a, b) for a, b in zip(before, now, strict=True) if a != b]
    old, new = (", ".join(side) for side in zip(*pairs, strict=True))
    return f"The checkpoint was written with {old}, and the query now has {new}."


def _positions(old: StateSchema, new: StateSchema, sources: SourceChanges) -> list[int | None]:
    """Operators are matched by their layouts, or else by their kinds and keys. Only if that leaves
    doubt are they matched by position."""
    for sign in (attrgetter("layout"), lambda state: (state.kind, *map(str, state.keys))):
        before, now = (list(map(sign, each.operators)) for each in (old, new))
        gone = (state for state in old.operators if sign(state) not in now)
        fresh = (state for state in new.operators if sign(state) not in before)
        if (
            all(len(set(signs)) == len(signs) for signs in (before, now))
            and all(s.kind == "distinct_values" or is_only_of(s, sources.removed) for s in gone)
            and all(is_only_of(state, sources.unread) for state in fresh)
        ):
            return [before.index(each) if each in before else None for each in now]
    return list(range(len(old.operators)))


def _kept_values(
    old: OperatorState, new: OperatorState, sources: SourceChanges
) -> KeptValues | None:
    """Where each of an aggregate's values was, if they have only been reordered or reduced."""
    if not (old.is_aggregate and old.kind == new.kind):
        return None
    places: list[int] = []
    for value in new.values:
        alike = [
            n
            for n, each in enumerate(old.values)
            if n not in places and _is_same(each, value, sources)
        ]
        if not alike:
            return None
        places.append(alike[0])
    return None if places == list(range(len(old.values))) else KeptValues(len(old.values), places)


def _is_same(old: StateColumn, new: StateColumn, sources: SourceChanges) -> bool:
    if str(old) == str(new):
        return True
    is_alike = (str(old.type), old.role, old.function) == (str(new.type), new.role, new.function)
    has_changed = bool(sources.added or sources.removed)
    return has_changed and is_alike and sources.is_union_changed(old.term, new.term)


def _with_values(state: OperatorState, kept: KeptValues | None) -> OperatorState:
    return (
        state.model_copy(update={"values": tuple(state.values[n] for n in kept.places)})
        if kept
        else state
    )


def _differences(
    sources: SourceChanges, old: Sequence[OperatorState], new: Sequence[OperatorState]
) -> Iterator[Difference]:
    saved, wanted = sources.saved, sources.wanted
    yield from sources.differences()
    titles = [[each.title for each in operators] or ["nothing"] for operators in (new, old)]
    if titles[0] != titles[1]:
        yield "has state for", _listed(titles[0]), _listed(titles[1])
    if new and wanted.output_mode != saved.output_mode:
        yield "has outputMode", wanted.output_mode, saved.output_mode
    if new and wanted.time_zone != saved.time_zone:
        yield "has timeZone", wanted.time_zone, saved.time_zone
    for before, now in zip(old, new, strict=True):
        yield from _operator_differences(before, now, sources)
    # Other differences between the modes show in the types, or are errors in one of them.
    sizes = [-1 if Semantics.of_saved(s.semantics).counts_null else "null" for s in (wanted, saved)]
    columns = (column for each in new for column in (*each.keys, *each.values, *each.conditions))
    if sizes[0] != sizes[1] and any(c.term.calls("size", "cardinality") for c in columns):
        yield "keeps state in which the size of null is", sizes[0], sizes[1]


def _operator_differences(
    old: OperatorState, new: OperatorState, sources: SourceChanges
) -> Iterator[Difference]:
    if not _may_follow_all(sources, old.keys, new.keys, is_key=True):
        verb = "groups by" if new.is_aggregate else "has the keys"
        yield verb, _listed(new.keys), _listed(old.keys)
    follows = partial(_may_follow_all, sources, is_aggregate=new.is_aggregate)
    if (
        (old.kind, old.options, old.expires) != (new.kind, new.options, new.expires)
        or not (_gains_fields if new.kind == "function_state" else follows)(old.values, new.values)
        or not follows(old.conditions, new.conditions)
    ):
        yield "keeps", _listed(new.contents()), _listed(old.contents())
    for before, now in zip(old.values, new.values, strict=True):
        if new.is_aggregate and holds_raw_bits(before):
            for a, b in zip(before.arguments, now.arguments, strict=False):
                if a.type and b.type and str(a.type) != str(b.type):
                    yield "summarises", b, a


def _gains_fields(old: Sequence[StateColumn], new: Sequence[StateColumn]) -> bool:
    """The engine cannot widen what a Python function stores, but new last fields can be null."""
    before, now = (
        [(f.name, str(f.type)) for c in each if c.type for f in c.type.fields]
        for each in (old, new)
    )
    return len(old) == len(new) and before == now[: len(before)]


def _may_follow_all(
    sources: SourceChanges,
    old: Sequence[StateColumn],
    new: Sequence[StateColumn],
    *,
    is_key: bool = False,
    is_aggregate: bool = False,
) -> bool:
    """Whether every column's change is allowed. Swapping two columns does not count as one."""
    old_texts, new_texts = set(map(str, old)), set(map(str, new))
    return len(old) == len(new) and all(
        _is_same(a, b, sources)
        or (
            not (str(a) in new_texts and str(b) in old_texts)
            and is_allowed_change(a, b, is_key=is_key, is_aggregate=is_aggregate)
        )
        for a, b in zip(old, new, strict=True)
    )


def _listed(items: Iterable[object]) -> str:
    return f"[{'; '.join(map(str, items))}]"
