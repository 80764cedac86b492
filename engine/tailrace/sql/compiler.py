"""From a manifest's spec to a compiled query. Nothing is read or written on the way."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from tailrace.connectors.protocols.sinks import SinkConnector
from tailrace.connectors.registry import sink_connector, table_connector
from tailrace.dataflow.graph import (
    CompiledQuery,
    SinkPlan,
    StreamInput,
    TableInput,
    WatermarkInput,
    semantics_of,
)
from tailrace.dataflow.splits import StaticRows
from tailrace.dataflow.steps import ORDINAL
from tailrace.datatypes import Field, Type
from tailrace.datatypes.changes import CHANGE_COLUMNS
from tailrace.datatypes.semantics import using
from tailrace.datatypes.zone import in_zone
from tailrace.errors import QueryError
from tailrace.expressions.seeds import repeatable
from tailrace.expressions.tree import Column
from tailrace.operators.lookup import Lookup
from tailrace.planner.changes.endings import Ending
from tailrace.planner.changes.query import incremental_plan
from tailrace.planner.logical import nodes, streaming_rules
from tailrace.planner.logical.digests import query_digest, times_digest
from tailrace.planner.logical.outline import outline
from tailrace.planner.physical.dashboard_form import chart_of
from tailrace.planner.physical.group_keys import with_group_key
from tailrace.planner.physical.sink_form import for_changes, for_sink
from tailrace.planner.physical.stages import Stages
from tailrace.planner.physical.state_schema import state_schema
from tailrace.planner.rewrites.column_pruning import prune
from tailrace.planner.rewrites.common_calls import with_calls_made_once
from tailrace.planner.rewrites.field_pruning import with_unused_fields_pruned
from tailrace.planner.rewrites.late_rows import with_late_row_outputs
from tailrace.planner.rewrites.lookups import with_lookups
from tailrace.planner.rewrites.pushdown import push_filters
from tailrace.planner.rewrites.python_calls import extract_python_calls
from tailrace.planner.rewrites.shared_subplans import with_shared_subplans
from tailrace.planner.rewrites.source_filters import pushed_string_filters
from tailrace.planner.rewrites.table_limits import pushed_limits
from tailrace.spec import inputs, manifest
from tailrace.spec.durations import duration_s
from tailrace.sql.catalog import DeclaredInput
from tailrace.sql.planner import Planner
from tailrace.sql.syntax import SqlText
from tailrace.sql.user_functions import user_functions

_STACK_FRAMES = 10_000  # The parser uses about thirty frames for each level of nesting.


@contextmanager
def planning(text: SqlText, time_zone: str) -> Iterator[None]:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _STACK_FRAMES))
    try:
        with in_zone(time_zone):
            yield
    except RecursionError:
        raise text.too_deep() from None


def _extra(entry: inputs.Input) -> tuple[Field, ...]:
    return tuple(CHANGE_COLUMNS.values()) if entry.format == "debezium" else ()


def compile_query(spec: manifest.Spec, *, order_is_known: bool = True) -> CompiledQuery:
    """`order_is_known` says whether the spec's mappings are still in their written order."""
    text = SqlText("spec.sql", spec.sql or "")
    with using(semantics_of(spec)), planning(text, spec.time_zone):
        functions = user_functions(spec.functions)
        declared = [
            DeclaredInput(entry, field, f"input_{n}", order_is_known, functions, _extra(entry))
            for n, (field, entry) in enumerate(spec.inputs())
        ]
        for each in declared:
            each.relation()  # Report a mistake even in an input that the query does not use.
        tables = {each.spec.name.lower(): repeatable(each.relation) for each in declared}
        plan = Planner(text, tables, functions=functions).plan(text.query())
        streaming_rules.check(plan, spec.output_mode)
        return compile_plan(plan, declared, spec)


def compile_plan(
    plan: nodes.Node,
    declared: Sequence[DeclaredInput],
    spec: manifest.Spec,
    given: Mapping[str, StaticRows] = {},
    supplied: SinkConnector | None = None,
) -> CompiledQuery:
    """The plan may scan the declared inputs, and the given tables by their names.

    `supplied` is the connector of the only sink, if the job made it.
    """
    names = {name: name for name in given} | {each.table: each.spec.name for each in declared}
    sinks = spec.result_sinks().values()
    charts = {sink.label: chart_of(plan, sink.dashboard) for sink in sinks if sink.dashboard}
    partly_read = {each.table: len(each.schema) for each in declared if each.prunes_fields}

    looked_up = (each for each in declared if getattr(each.spec, "lookup", None) and plan.streaming)
    lookups = {each.table: (each.spec.name, partial(_lookup, each)) for each in looked_up}

    def optimize(plan: nodes.Node) -> nodes.Node:
        plan = optimized(
            with_lookups(plan, lookups),
            adds_group_key=bool(charts) and spec.output_mode == "update",
            late_rows_of=names if spec.late_rows and plan.streaming else None,
        )
        return with_unused_fields_pruned(plan, partly_read) if partly_read else plan

    connectors = [supplied or sink_connector(sink.kind) for sink in sinks]
    columns, meaning = plan.columns, query_digest(plan)
    if spec.output_mode == "changes":
        is_sorted = any(s.memory or s.dashboard for s in sinks)
        refreshed = {each.table for each in declared if getattr(each.spec, "refresh_interval", "")}
        plan, result = incremental_plan(plan, optimize, refreshed, is_sorted=is_sorted)
        endings, width = list(map(result.ending_for, sinks, connectors)), None
    else:
        plan, width = optimize(plan), len(columns)
        endings = [Ending(output_mode=spec.output_mode)] * len(sinks)
    forms = [
        partial(
            for_changes if ending.output_mode == "changes" else partial(for_sink, width=width),
            key=ending.key,
            sink=sink,
            connector=connector,
        )
        for sink, connector, ending in zip(sinks, connectors, endings, strict=True)
    ]
    stages = Stages(plan, spec.output_mode, forms, endings=[e.rows for e in endings if e.rows])
    used = {table: sorted(layout.keys() - {ORDINAL}) for table, layout in stages.layouts.items()}
    read = [
        _input(each, {n: stages.layouts[each.table][n] for n in used[each.table]}, plan)
        for each in declared
        if each.table in used
    ]
    return CompiledQuery(
        spec=spec,
        columns=_fields(columns),
        sources={each.spec.name: each for each in read if isinstance(each, StreamInput)},
        watermarks=_watermarks(plan, names),
        tables=[each for each in read if isinstance(each, TableInput)],
        given={
            name: rows.select(used[name] or [0]) for name, rows in given.items() if name in used
        },
        statics=stages.statics,
        steps=stages.steps,
        stages=stages.stages,
        sink_plans=[
            SinkPlan(
                spec=sink,
                feed=feed,
                columns=_fields(made),
                output_mode=ending.output_mode,
                key=ending.key,
                chart=charts.get(sink.label),
                supplied=supplied,
            )
            for sink, ending, (feed, made) in zip(sinks, endings, stages.outputs, strict=True)
        ],
        layouts=stages.layouts,
        kernels=stages.kernels,
        outline=list(outline(plan, names)),
        step_outlines=stages.step_outlines,
        meaning=meaning,
        state_schema=state_schema(plan, stages.stages).model_copy(
            update={"query": meaning if spec.output_mode == "changes" else ""}
        ),
    )


def optimized(
    plan: nodes.Node, *, adds_group_key: bool = False, late_rows_of: Mapping[str, str] | None = None
) -> nodes.Node:
    """`late_rows_of` has the inputs' names, if late rows are to be written out."""
    plan = push_filters(plan)
    plan = with_shared_subplans(
        extract_python_calls(with_group_key(plan) if adds_group_key else plan)
    )
    plan = prune(with_late_row_outputs(plan, late_rows_of) if late_rows_of else plan)
    return with_calls_made_once(plan)


def _lookup(
    table: DeclaredInput, positions: Sequence[int], keys: tuple[int, ...], result: Type
) -> Lookup:
    spec = table.spec
    assert isinstance(spec, inputs.Table) and spec.lookup
    if table.supplied or not (look_up := table_connector(spec.kind).look_up):
        raise QueryError(f"{table.field}.lookup: only a database's table can be looked up.")
    fetch = partial(look_up, spec, table.request(list(positions)), keys)
    cache = spec.lookup.cache_rows, duration_s(spec.lookup.cache_for)
    return Lookup(spec.name, fetch, keys, result, *cache)


def _input(
    declared: DeclaredInput, layout: Mapping[int, Type], plan: nodes.Node
) -> StreamInput | TableInput:
    request = declared.request(positions := list(layout))
    if declared.prunes_fields:
        narrowed = zip(request.fields, layout.values(), strict=False)
        request = replace(request, fields=tuple(Field(f.name, kind) for f, kind in narrowed))
    supplied: Any = declared.supplied
    if not isinstance(declared.spec, inputs.Source):
        if declared.spec.options.is_table_format:
            limits = pushed_limits(plan, declared.table)
            request = replace(
                request, limits=tuple((declared.schema[n], op, v) for n, op, v in limits)
            )
        return TableInput(
            table=declared.table, request=request, spec=declared.spec, supplied=supplied
        )
    names, wanted = (
        dict(enumerate(declared.schema)),
        pushed_string_filters(plan, declared.table).items(),
    )
    request = replace(request, wanted=tuple((names[n], each) for n, each in wanted if n in names))
    extra = (n - len(declared.schema) for n in positions[len(request.fields) :])
    metadata = tuple(declared.metadata[n] for n in extra)
    return StreamInput(
        table=declared.table,
        request=request,
        spec=declared.spec,
        metadata=metadata,
        supplied=supplied,
    )


def _watermarks(plan: nodes.Node, names: Mapping[str, str]) -> dict[str, WatermarkInput]:
    found = {}
    for node in (node for node in plan.walk() if isinstance(node, nodes.Watermark)):
        scans = (scan for scan in node.walk() if isinstance(scan, nodes.Scan) and scan.stream)
        sources = tuple(names[scan.table] for scan in scans)
        found[node.name] = WatermarkInput(
            spec=node.settings, sources=sources, meaning=times_digest(node)
        )
    return found


def _fields(columns: Sequence[Column]) -> tuple[Field, ...]:
    return tuple(Field(column.name, column.type) for column in columns)
