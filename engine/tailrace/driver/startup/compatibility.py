"""Whether a query can continue from the checkpoint of an earlier one."""

from collections.abc import Collection, Iterator

from tailrace.checkpoint.records import Metadata, OperatorShape, Shape
from tailrace.driver.startup.state_changes import columns_of_fixed_type, may_follow
from tailrace.errors import Refused


def require_compatible(location: str, saved: Shape, wanted: Shape) -> None:
    _refuse_any(location, _differences(saved, wanted))


def require_same_hashed_types(location: str, saved: Metadata, names: Collection[str]) -> None:
    """A value of another type has another hash, so a sketch would count it again. `names` describes
    the query's columns, as in the metadata."""
    operators = (each for each in saved.shape.operators if "aggregate" in each.kind)
    values = (value for each in operators for value in each.values)
    for column in (column for value in values for column in columns_of_fixed_type(value)):
        now, before = (
            [text for text in each if text.startswith(f"{column} as ")]
            for each in (names, saved.names)
        )
        if now and before and set(now).isdisjoint(before):
            _refuse_any(location, iter([("summarises", now[0], before[0])]))


def _refuse_any(location: str, differences: Iterator[tuple[str, str, str]]) -> None:
    if difference := next(differences, None):
        what, now, before = difference
        raise Refused(
            f"The query {what} {now}, but the checkpoint at {location} was written by one that "
            f"{what} {before}. Nothing was written. Undo that change, or set a new "
            "spec.checkpoint.location, with new or emptied sinks, to start over."
        )


def _differences(saved: Shape, wanted: Shape) -> Iterator[tuple[str, str, str]]:
    if wanted.sources.keys() != saved.sources.keys():
        yield "reads the sources", _listed(sorted(wanted.sources)), _listed(sorted(saved.sources))
    for name, source in wanted.sources.items():
        if source != saved.sources[name]:
            yield f"reads {name} from", source, saved.sources[name]
    kinds = [[operator.kind for operator in shape.operators] for shape in (wanted, saved)]
    if kinds[0] != kinds[1]:
        yield "has state for", _listed(kinds[0] or ["nothing"]), _listed(kinds[1] or ["nothing"])
    if wanted.operators and wanted.output_mode != saved.output_mode:
        yield "has outputMode", wanted.output_mode, saved.output_mode
    if wanted.operators and wanted.time_zone != saved.time_zone:
        yield "has timeZone", wanted.time_zone, saved.time_zone
    for now, before in zip(wanted.operators, saved.operators, strict=True):
        if not _follow(before.keys, now.keys, is_key=True):
            yield (
                "groups by" if "aggregate" in now.kind else "has the keys",
                _listed(now.keys),
                _listed(before.keys),
            )
        if not _follow(_values(before), _values(now), is_aggregate="aggregate" in now.kind):
            yield "keeps", _listed(now.values), _listed(before.values)


def _values(operator: OperatorShape) -> list[str]:
    """A join names a column that it compares once for each time that its statement reads it."""
    compared = {value for value in operator.values if value.startswith("compared by ")}
    return [*(value for value in operator.values if value not in compared), *sorted(compared)]


def _follow(
    saved: list[str], wanted: list[str], *, is_key: bool = False, is_aggregate: bool = False
) -> bool:
    """An expression that has only moved to another place is not a change of the one there."""
    return len(saved) == len(wanted) and all(
        old == new
        or (
            not (old in wanted and new in saved)
            and may_follow(old, new, is_key=is_key, is_aggregate=is_aggregate)
        )
        for old, new in zip(saved, wanted, strict=True)
    )


def _listed(items: list[str]) -> str:
    return f"[{'; '.join(items)}]"
