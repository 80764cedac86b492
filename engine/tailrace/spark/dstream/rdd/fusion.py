"""Steps that go item by item, joined into one loop, which spares a generator for each."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from tailrace.spark.dstream.rdd import steps
from tailrace.spark.dstream.rdd.inlining import expression_of
from tailrace.spark.dstream.rdd.lineage import Step

_LINES: dict[Any, str] = {
    steps.mapped: "item = {call}",
    steps.flat_mapped: "for item in {f}(item):",
    steps.filtered: "if {f}(item):",
    steps.values_mapped: "item = item[0], {call}",
    steps.keyed: "item = {call}, item",
    steps.tagged: "item = item, {f}",
    steps.reduced_by_key: "key, value = item; before = get(key, absent); "
    "found[key] = value if before is absent else {call}",
}
_ARGUMENTS: dict[Any, tuple[str, ...]] = {
    steps.mapped: ("item",),
    steps.values_mapped: ("item[1]",),
    steps.keyed: ("item",),
    steps.reduced_by_key: ("before", "value"),
}
_MOST_STEPS = 16  # Python limits how deeply loops nest.


def fused(chain: Sequence[Step]) -> list[Step]:
    groups: list[list[Any]] = []
    for step in chain:
        last = groups[-1] if groups else []
        has_room = 0 < len(last) < _MOST_STEPS
        if has_room and _kind(step) and _kind(last[-1]) not in (None, steps.reduced_by_key):
            last.append(step)
        else:
            groups.append([step])
    return [
        partial(_loop(*map(_form, group)), *(step.args[0] for step in group))
        if len(group) > 1
        else group[0]
        for group in groups
    ]


def _kind(step: Step) -> Any:
    return step.func if isinstance(step, partial) and step.func in _LINES else None


def _form(step: Any) -> tuple[Any, str | None]:
    names = _ARGUMENTS.get(step.func)
    return step.func, expression_of(step.args[0], names) if names else None


@lru_cache(1024)
def _loop(*forms: tuple[Any, str | None]) -> Any:
    """Its name says what it does, as that is all that a traceback shows of it."""
    kinds = [kind for kind, _ in forms]
    name, depth = "_then_".join(kind.__name__ for kind in kinds), 2
    lines = [
        f"def {name}({''.join(f'f{n}, ' for n in range(len(kinds)))}index, items):",
        " found, absent = {}, object(); get = found.get",
        " for item in items:",
    ]
    for n, (kind, inlined) in enumerate(forms):
        indent, call = " " * depth, f"f{n}({', '.join(_ARGUMENTS.get(kind, ()))})"
        line = _LINES[kind].format(f=f"f{n}", call=call)
        if inlined:  # If that fails, the real function fails too, with the user's traceback.
            lines.append(f"{indent}try: {_LINES[kind].format(call=inlined)}")
            line = f"except Exception: {line}"
        lines.append(indent + line)
        depth += lines[-1].endswith(":")
    reduces = kinds[-1] is steps.reduced_by_key
    lines.append(" yield from found.items()" if reduces else " " * depth + "yield item")
    exec("\n".join(lines), names := {"__name__": __name__})
    return names[name]
