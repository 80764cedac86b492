"""The text of `tailrace explain`."""

from collections.abc import Iterator

from tailrace.dataflow.graph import CompiledQuery
from tailrace.dataflow.steps import Inlet
from tailrace.monitor.text import plural


def explanation(query: CompiledQuery, statements: bool) -> Iterator[str]:
    yield f"Columns ({query.spec.output_mode} mode)"
    yield from (f"  {column.name} {column.type}" for column in query.columns)
    yield "\nPlan, from the result down to the sources"
    yield from (f"  {line}" for line in query.outline)
    yield f"\nRows move between executors {plural(query.rounds, 'time')} in a batch."
    if query.inlets:
        yield "\nState"
        yield from (f"  {_kept(inlet, query.spec.state.ttl)}" for inlet in query.inlets)
    if slow := sorted({kernel.note for kernel in query.kernels if kernel.note}):
        yield "\nRun row by row in Python, which is slower"
        yield from (f"  {note}" for note in slow)
    if statements:
        for step in (*query.statics, *query.steps):
            yield f"\n-- into {step.name}\n{step.feed.sql}"
        for outlet in query.outlets:
            yield f"\n-- into the sink {outlet.spec.label}\n{outlet.feed.sql}"


def _kept(inlet: Inlet, ttl: str | None) -> str:
    held = f"{inlet.state.title[0].upper()}{inlet.state.title[1:]} keeps {inlet.about}"
    if inlet.is_erasable:
        return f"{held}, until the function removes it."
    if inlet.expiry == "watermark":
        return f"{held}, until the watermark passes."
    if inlet.expiry == "ttl" and ttl:
        return f"{held}, for {ttl} after it was last written."
    if not inlet.state.keys:
        return f"{held}."
    advice = " or set spec.state.ttl" * (inlet.expiry == "ttl")
    warning = f"Warning: this grows without bound. Bound it by a watermark{advice}."
    return f"{held}, for ever.\n    {warning}"
