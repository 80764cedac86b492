"""Which queries can run in continuous mode."""

from tailrace.dataflow.graph import CompiledQuery
from tailrace.errors import Refused


def require_continuous_support(query: CompiledQuery) -> None:
    if obstacle := _obstacle(query):
        raise Refused(
            f"A continuous trigger cannot run {obstacle}. Use a processingTime trigger, which with "
            "0s starts a batch as soon as there is input."
        )


def _obstacle(query: CompiledQuery) -> str | None:
    for name, source in query.sources.items():
        if source.connector.tap is None:
            return f"the {source.spec.kind} source {name}"
        if option := source.spec.options.batch_only_option():
            return f"the source {name} with {option}"
    if query.spec.output_mode == "complete":
        return "the output mode complete, which gives the whole result each time"
    if query.spec.output_mode == "changes":
        return "the output mode changes, in which each batch is one consistent step"
    for stage in query.stages:
        if not stage.operator.supports_continuous:
            return (
                "a join of two streams"
                if len(stage.state_inputs) > 1
                else stage.state_inputs[0].state.title
            )
    return None
