"""Cuts a streaming plan into statements, wherever rows must be stored or shuffled."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from tailrace.dataflow.decoding import Decoding
from tailrace.dataflow.steps import (
    ORDINAL,
    DecodeStep,
    GatherStep,
    ObserveStep,
    OrderStep,
    PythonStep,
    SharedStep,
    Stage,
    Step,
    WatermarkStep,
)
from tailrace.datatypes import Type
from tailrace.errors import QueryError
from tailrace.expressions.tree import Column
from tailrace.operators.base import Statement
from tailrace.planner.logical import nodes
from tailrace.planner.logical.changes import Incremental, ResultChanges, VersionsAt, WholeResult
from tailrace.planner.logical.decoding import Decode
from tailrace.planner.logical.nodes import Node, Scan
from tailrace.planner.logical.outline import step_outlines
from tailrace.planner.logical.python import EvalPython, MapGroups, MapRows, MapWithState
from tailrace.planner.physical.bypass import bypass_for
from tailrace.planner.physical.changes import incremental, outputs
from tailrace.planner.physical.encoding import without_encoding
from tailrace.planner.physical.lowering import Lowering, parameters
from tailrace.planner.physical.stateful import aggregates, joins, python, rows, temporal_joins
from tailrace.planner.physical.stateful.builder import Builder, BuiltOperator, scan_of, selected
from tailrace.planner.rewrites.merged_subplans import with_copies_merged
from tailrace.planner.rewrites.row_order import caching_for, with_row_order
from tailrace.planner.rewrites.shared_decodes import decode_key


class Stages:
    def __init__(
        self,
        plan: Node,
        mode: str,
        forms: Sequence[Callable[[Node], Node]],
        *,
        endings: Sequence[Callable[[Node], Node]] = (),
        is_in_order: bool = False,
    ) -> None:
        """Each of `forms` prepares the result for one sink, after any of `endings`, which may have
        state. `is_in_order` says that `with_row_order` has been applied already."""
        self._lowering, self._mode = Lowering(), mode
        self._rounds: dict[str, int] = {}
        self._lags_ms: dict[str, int] = {}
        self._whole: set[str] = set()
        """Tables that hold a whole result in every batch, rather than what is new."""
        self._shared: dict[Hashable, str] = {}
        self._static_scans: set[Node] = set()
        self.steps: list[Step] = []
        self.stages: list[Stage] = []
        self.statics: list[Step] = []
        """Bounded plans, run once. Their rows are the static sides of joins."""
        self.layouts: dict[str, dict[int, Type]] = {}
        """The columns that statements read from each table, by position."""
        self.step_outlines: dict[str, list[str]] = {}
        self._is_stream = plan.streaming
        result = self._static_steps(
            plan if is_in_order else with_copies_merged(with_row_order(plan))
        )
        result = self._cut(result) if plan.streaming else result
        self.step_outlines["result" if len(forms) > 1 else ""] = step_outlines(result)
        if len(forms) > 1:
            self.steps.append(SharedStep(name="result", feed=self._statement(result)))
            self._rounds["result"] = self._next_round(result) - 1
            result = scan_of("result", result.columns)
        results = [self._cut(end(result)) for end in endings] or [result] * len(forms)
        finished = (form(rows) for form, rows in zip(forms, results, strict=True))
        self.outputs = [(self._statement(node), node.columns) for node in finished]
        self.kernels = self._lowering.kernels

    def _cut(self, node: Node) -> Node:
        if not node.streaming:
            if parameters(node) or node in self._static_scans:
                return node
            self.statics.append(
                Step(name=f"static_{len(self.statics)}", feed=self._statement(node))
            )
            self.step_outlines[self.statics[-1].name] = step_outlines(node)
            self._static_scans.add(
                scan := scan_of(self.statics[-1].name, node.columns, stream=False)
            )
            return scan
        if isinstance(node, nodes.SharedSubplan) and node.key in self._shared:
            has_state = any(each.streaming and _builder_of(each) for each in node.walk())
            if has_state and self._mode != "changes":
                # Each use of a stateful operator has its own state in the checkpoint.
                self._cut(node.child)
            return scan_of(self._shared[node.key], node.columns)
        node = node.over(*map(self._cut, node.children))
        name = f"step_{len(self.steps)}"
        match node:
            case nodes.Watermark():
                index = node.columns.index(node.time)
                feed = self._statement(node.child)
                keeps = all(
                    isinstance(each, Scan | nodes.Project) and not any(each.subqueries())
                    for each in node.child.walk()
                )
                step = WatermarkStep(
                    name=name, feed=feed, watermark=node.name, time_index=index, keeps_rows=keeps
                )
                return self._passing(step, node)
            case nodes.Observe():
                return self._observed(name, node)
            case nodes.SharedSubplan():
                self._shared[node.key] = name
                return self._passing(SharedStep(name=name, feed=self._statement(node.child)), node)
            case nodes.AddOrdinal():
                return self._with_ordinals(name, node.child, node.ordinal)
            case nodes.RestoreOrder():
                feed, keys = self._statement(node.child), tuple(map(node.columns.index, node.keys))
                return self._passing(
                    OrderStep(name=name, feed=feed, keys=keys, waits=node.waits), node
                )
            case Decode() if key := decode_key(node):
                if key not in self._shared:
                    self._shared[key] = self._passing(self._python(name, node), node).table
                return scan_of(self._shared[key], node.columns)
            case EvalPython() | MapRows():
                return self._passing(self._python(name, node), node)
            case nodes.Sort() | nodes.Limit() | nodes.Over() if self._whole & _streams(node):
                return self._gathered(name, node)
        return self._stage(name, node, build) if (build := _builder_of(node)) else node

    def _with_ordinals(self, name: str, node: Node, ordinal: Column) -> Node:
        if isinstance(node, nodes.Project):
            rows = self._with_ordinals(name, node.child, ordinal)
            return nodes.project(rows, node.items + nodes.kept([ordinal]))
        if not isinstance(node, Scan):
            node = self._passing(SharedStep(name=name, feed=self._statement(node)), node)
        return replace(node, fields=node.fields | {ORDINAL: ordinal})

    def _observed(self, name: str, node: nodes.Observe) -> Node:
        rows = self._passing(SharedStep(name=name, feed=self._statement(node.child)), node)
        if not any(isinstance(s, ObserveStep) and s.metrics == node.name for s in self.steps):
            feed = self._statement(nodes.Aggregate(children=(rows,), keys=(), values=node.values))
            self.steps.append(ObserveStep(name=f"{name}_metrics", feed=feed, metrics=node.name))
        return rows

    def _static_steps(self, node: Node) -> Node:
        """Makes steps of the static subplans that are shared, or that run Python."""
        if isinstance(node, nodes.SharedSubplan) and node.key in self._shared:
            return scan_of(self._shared[node.key], node.columns, stream=False)
        node = node.mapped(self._static_steps)
        if node.streaming or not isinstance(
            node, EvalPython | MapRows | MapGroups | nodes.SharedSubplan
        ):
            return node
        name = f"static_{len(self.statics)}"
        if isinstance(node, nodes.SharedSubplan):
            self._shared[node.key] = name
            step: Step = SharedStep(name=name, feed=self._statement(node.child))
        else:
            step = self._python(name, node)
        self.statics.append(step)
        if self._is_stream and step.feed.parameters:
            raise QueryError(
                "Python runs only once over static rows, so it cannot take the batch's time. "
                "Call it after the join with the stream."
            )
        return scan_of(step.name, node.columns, stream=False)

    def _python(self, name: str, node: EvalPython | MapRows | MapGroups) -> PythonStep:
        self.step_outlines[name] = step_outlines(node)
        if isinstance(node, Decode):
            records = self._statement(selected(node.child, [*node.call.args, *node.carried]))
            return DecodeStep(
                name=name, feed=records, program=Decoding(node.call.decoder, node.wanted)
            )
        feed, program = python.program_of(node)
        return PythonStep(name=name, feed=self._statement(feed), program=program)

    def _passing(self, step: Step, node: Node) -> Scan:
        """Adds a step that needs no shuffle, and returns a scan of its rows."""
        self.steps.append(step)
        self.step_outlines[step.name] = step_outlines(node)
        self._rounds[step.name] = self._next_round(node) - 1
        self._lags_ms[step.name] = max(self._lags_ms.get(table, 0) for table in _streams(node))
        if self._whole & _streams(node):
            self._whole.add(step.name)
        return scan_of(step.name, node.columns)

    def _stage(self, name: str, node: Node, build: Callable[[Any, Builder], BuiltOperator]) -> Node:
        built, inputs = build(node, Builder(name, self._mode, self._statement)), _streams(node)
        lag_ms = max((self._lags_ms.get(table, 0) for table in inputs), default=0)
        self._rounds[name], self._lags_ms[name] = (
            self._next_round(node),
            lag_ms + built.holds_back_ms,
        )
        passes_whole = isinstance(node, MapGroups) and self._whole & inputs
        is_complete = self._mode == "complete" and isinstance(node, nodes.Aggregate)
        if passes_whole or is_complete or isinstance(node, WholeResult):
            self._whole.add(name)
        self.steps += built.state_inputs
        self.step_outlines[name] = step_outlines(node)[-1:]
        for state_input, child in zip(built.state_inputs, node.children, strict=False):
            self.step_outlines[state_input.name] = step_outlines(child)
        self.stages.append(
            Stage(
                name=name,
                operator=built.operator,
                state_inputs=built.state_inputs,
                round=self._rounds[name],
                lag_ms=lag_ms,
                wakes=built.wakes,
            )
        )
        return built.output

    def _gathered(self, name: str, node: Node) -> Node:
        streams = [scan.table for scan in node.walk() if isinstance(scan, Scan) and scan.stream]
        if any(isinstance(step, GatherStep) and streams == [step.name] for step in self.steps):
            return node
        self._rounds[name] = self._next_round(node)
        self._whole.add(name)
        feed, self.step_outlines[name] = self._statement(node.child), step_outlines(node.child)
        self.steps.append(GatherStep(name=name, feed=feed, round=self._rounds[name]))
        return node.over(scan_of(name, node.child.columns))

    def _next_round(self, node: Node) -> int:
        return 1 + max((self._rounds.get(table, 0) for table in _streams(node)), default=0)

    def _statement(self, node: Node) -> Statement:
        for scan in node.walk():
            if isinstance(scan, Scan):
                used = self.layouts.setdefault(scan.table, {})
                used |= {position: column.type for position, column in scan.fields.items()}
        node, encoded = without_encoding(node)
        return replace(self._lowered(node), outputs=encoded, bypass=bypass_for(node, self._lowered))

    def _lowered(self, node: Node) -> Statement:
        return replace(self._lowering.statement(node), caching=caching_for(node))


def _streams(node: Node) -> set[str]:
    return {scan.table for scan in node.walk() if isinstance(scan, Scan) and scan.stream}


def _builder_of(node: Node) -> Callable[[Any, Builder], BuiltOperator] | None:
    match node:
        case nodes.Aggregate():
            return aggregates.sessions if node.session else aggregates.aggregation
        case nodes.Join() if node.joins_streams:
            return joins.stream_join
        case nodes.Deduplicate():
            return rows.deduplication
        case nodes.Limit():
            return rows.streaming_limit
        case nodes.Over():
            return rows.ranking
        case MapGroups():
            return python.each_group
        case MapWithState():
            return python.with_state
        case VersionsAt():
            return temporal_joins.temporal_join
        case Incremental():
            return incremental
        case ResultChanges():
            return outputs.result_changes
        case WholeResult():
            return outputs.whole_result
    return None
