"""Which changes to a query's sources leave the others' positions and the state as they are."""

from collections.abc import Iterator
from dataclasses import dataclass

from tailrace.checkpoint.records import QueryShape
from tailrace.dataflow.state_schema import OperatorState
from tailrace.datatypes.terms import Term

_TOPICS, _PATTERN = "Kafka topics ", "Kafka topics that match "


def continues(before: str, now: str) -> bool:
    """Whether a position in one input holds for another. A list of topics may grow and shrink."""
    lists = [
        each for each in (before, now) if each.startswith(_TOPICS) and not each.startswith(_PATTERN)
    ]
    if len(lists) < 2:
        return before == now
    old, new = (set(each.removeprefix(_TOPICS).split(", ")) for each in lists)
    return not old.isdisjoint(new)


@dataclass(frozen=True)
class SourceChanges:
    saved: QueryShape
    wanted: QueryShape

    @property
    def added(self) -> set[str]:
        return self.wanted.sources.keys() - self.saved.sources.keys()

    @property
    def unread(self) -> set[str]:
        """Those that are added for the first time."""
        return self.added - self.saved.former_sources.keys()

    @property
    def removed(self) -> set[str]:
        return self.saved.sources.keys() - self.wanted.sources.keys()

    def differences(self) -> Iterator[tuple[str, object, object]]:
        """A source under a new name would be read again from its start."""
        before, now = self.saved.former_sources | self.saved.sources, self.wanted.sources
        gone = [before[name] for name in before.keys() - now.keys()]
        is_renamed = any(
            continues(old, now[name]) for name in now.keys() - before.keys() for old in gone
        )
        is_dstream = self.wanted.output_mode == "dstream"  # Its sources are known by their order.
        if (self.added or self.removed) and (is_renamed or is_dstream or self.added == now.keys()):
            new, old = (f"[{'; '.join(sorted(s.sources))}]" for s in (self.wanted, self.saved))
            yield "reads the sources", new, old
        for name in now.keys() & before.keys():
            if not continues(before[name], now[name]):
                yield f"reads {name} from", now[name], before[name]

    def former_sources(self) -> dict[str, str]:
        every = self.saved.former_sources | self.saved.sources
        return {name: each for name, each in every.items() if name not in self.wanted.sources}

    def is_union_changed(self, old: Term, new: Term) -> bool:
        """Whether the terms differ only by the branches that came or went with sources."""
        if old.fingerprint == new.fingerprint:
            return True
        if "union" not in (old.op, new.op):
            is_alike = (old.op, old.value, len(old.args)) == (new.op, new.value, len(new.args))
            return is_alike and all(map(self.is_union_changed, old.args, new.args))
        before, now = ({t.fingerprint: t for t in _branches(term)} for term in (old, new))
        others = [(before[key], self.removed) for key in before.keys() - now.keys()]
        others += [(now[key], self.added) for key in now.keys() - before.keys()]
        return all(names and _reads_only(term.columns(), names) for term, names in others)


def is_only_of(state: OperatorState, sources: set[str]) -> bool:
    columns = [name for each in (*state.keys, *state.values) for name in each.term.columns()]
    return bool(columns) and _reads_only(columns, sources)


def _reads_only(columns: list[str], sources: set[str]) -> bool:
    return {name.partition(".")[0] for name in columns} <= {name.lower() for name in sources}


def _branches(term: Term) -> list[Term]:
    return [part for arg in term.args for part in _branches(arg)] if term.op == "union" else [term]
