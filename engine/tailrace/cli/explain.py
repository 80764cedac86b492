"""The text of `tailrace explain`."""

from collections.abc import Iterator

from tailrace.dataflow.graph import CompiledQuery, SinkPlan
from tailrace.dataflow.steps import DecodeStep, StateInput
from tailrace.monitor.text import plural
from tailrace.spec.manifest import Spec


def explanation(query: CompiledQuery, statements: bool) -> Iterator[str]:
    yield f"Columns ({query.spec.output_mode} mode)"
    yield from (f"  {column.name} {column.type}" for column in query.columns)
    yield "\nPlan, from the result down to the sources"
    yield from (f"  {line}" for line in query.outline)
    yield f"\nRows move between executors {plural(query.rounds, 'time')} in a batch."
    if query.spec.output_mode == "changes":
        yield "\nSinks"
        yield from (f"  {each.label} gets {_given(each)}." for each in query.sink_plans)
    if held := [each for each in query.state_inputs if each.about]:
        yield "\nState"
        yield from (f"  {_kept(state_input, query.spec)}" for state_input in held)
    decodes = (s.program for s in (*query.statics, *query.steps) if isinstance(s, DecodeStep))
    notes = {kernel.note for kernel in query.kernels} | {each.decoder.note for each in decodes}
    if slow := sorted(filter(None, notes)):
        yield "\nRun row by row in Python, which is slower"
        yield from (f"  {note}" for note in slow)
    if statements:
        for step in (*query.statics, *query.steps):
            yield f"\n-- into {step.name}\n{step.feed.sql}"
        for sink_plan in query.sink_plans:
            yield f"\n-- into the sink {sink_plan.spec.label}\n{sink_plan.feed.sql}"


def _given(sink: SinkPlan) -> str:
    if sink.key:
        return f"upserts and deletes, by the key ({', '.join(sink.key)})"
    if sink.output_mode == "complete":
        return "the whole result in each batch"
    return "each change" if sink.spec.console else "new rows, since none is ever taken back"


def _kept(state_input: StateInput, spec: Spec) -> str:
    title, ttl, is_view = state_input.state.title, spec.state.ttl, spec.output_mode == "changes"
    held = f"{title[0].upper()}{title[1:]} keeps {state_input.about}"
    if state_input.is_erasable:
        is_function = state_input.state.kind == "function_state"
        return f"{held}, until the function removes it." if is_function else f"{held}."
    if state_input.expiry == "watermark":
        return f"{held}, until the watermark passes."
    if state_input.expiry == "ttl" and ttl:
        return f"{held}, for {ttl} after it was last written."
    if not state_input.state.keys:
        return f"{held}."
    advice = " or set spec.state.ttl" if state_input.expiry == "ttl" and not is_view else ""
    warning = f"Warning: this grows without bound. Bound it by a watermark{advice}."
    return f"{held}, for ever.\n    {warning}"
