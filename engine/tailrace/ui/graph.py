"""A compiled query as the graph that the UI draws."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from tailrace.dataflow import steps
from tailrace.dataflow.graph import CompiledQuery

Kind = Literal["source", "table", "step", "python", "stateful", "program", "sink"]
_LONGEST_LINE = 300
_MOST_LINES = 12
_STEP_TITLES = {
    steps.WatermarkStep: "Watermark",
    steps.Inlet: "Prepare and shuffle",
    steps.GatherStep: "Gather",
    steps.OrderStep: "Compute in order",
    steps.ObserveStep: "Observed metrics",
    steps.PythonStep: "Python",
}


@dataclass(frozen=True, kw_only=True)
class Part:
    id: str
    """Its key in `Progress.steps`."""
    kind: Kind
    title: str
    lines: list[str] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)
    states: list[int] = field(default_factory=list)
    """Indexes into `Progress.state`."""
    watermark: str | None = None


def parts_of(query: CompiledQuery) -> list[Part]:
    """The nodes in topological order."""
    parts = list(_inputs(query))
    if not query.outlets:
        reads = [part.id for part in parts]
        return [*parts, Part(id="program", kind="program", title="DStream program", reads=reads)]
    stages = {stage.inlets[-1].name: stage for stage in query.stages}
    places = {inlet.name: n for n, inlet in enumerate(query.inlets)}
    statics = {step.name: step for step in query.statics}
    tables = {each.table: each.spec.name for each in query.tables}
    for step in query.steps:
        parts += (
            _static(query, name, statics, tables) for name in step.feed.reads if name in statics
        )
        parts.append(_step(query, step))
        if stage := stages.get(step.name):
            lines = _lines(query, stage.name)
            parts.append(
                Part(
                    id=stage.name,
                    kind="stateful",
                    title=_stage_title(stage),
                    lines=lines,
                    reads=[inlet.name for inlet in stage.inlets],
                    states=[places[inlet.name] for inlet in stage.inlets],
                )
            )
    for outlet in query.outlets:
        label, reads = outlet.spec.label, list(outlet.feed.reads)
        parts += (_static(query, name, statics, tables) for name in reads if name in statics)
        lines = _lines(query, "") or ["Put rows in the sink's form"]
        parts.append(Part(id=f"out:{label}", kind="step", title="Result", lines=lines, reads=reads))
        lines = [outlet.spec.kind] if label != outlet.spec.kind else []
        parts.append(
            Part(id=f"sink:{label}", kind="sink", title=label, lines=lines, reads=[f"out:{label}"])
        )
    return list({part.id: part for part in parts}.values())


def _inputs(query: CompiledQuery) -> Iterator[Part]:
    for name, source in query.sources.items():
        columns = ", ".join(each.name for each in (*source.request.fields, *source.metadata))
        line = f"Read {source.spec.kind}" + (f": {columns}" if columns else "")
        yield Part(id=source.table, kind="source", title=name, lines=[line[:_LONGEST_LINE]])


def _static(
    query: CompiledQuery, name: str, statics: dict[str, steps.Step], tables: dict[str, str]
) -> Part:
    """One node for all the steps that compute the static side of a join."""
    read = [name]
    for table in read:
        read += statics[table].feed.reads if table in statics else ()
    title = ", ".join(dict.fromkeys(tables[table] for table in read if table in tables))
    return Part(id=name, kind="table", title=title or "Static rows", lines=_lines(query, name))


def _step(query: CompiledQuery, step: steps.Step) -> Part:
    return Part(
        id=step.name,
        kind="python" if isinstance(step, steps.PythonStep) else "step",
        title=_STEP_TITLES.get(type(step), "Compute"),
        lines=_lines(query, step.name),
        reads=list(step.feed.reads),
        watermark=step.watermark if isinstance(step, steps.WatermarkStep) else None,
    )


def _stage_title(stage: steps.Stage) -> str:
    kind = stage.inlets[0].state.title.removeprefix("the left side of ")
    kind = kind.removeprefix("an ").removeprefix("a ")
    return kind.capitalize() if " " in kind or kind.islower() or kind.isupper() else kind


def _lines(query: CompiledQuery, name: str) -> list[str]:
    return [line[:_LONGEST_LINE] for line in query.doings.get(name, [])[-_MOST_LINES:]]
