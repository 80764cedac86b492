"""What may run on a stream, and in which output mode.

These are Spark's rules, except that DISTINCT in an aggregate, and window functions, may run where
a time window bounds them.
"""

from tailrace.errors import QueryError
from tailrace.planner.logical.changes import KeyedRows
from tailrace.planner.logical.join_terms import JoinTerms
from tailrace.planner.logical.nodes import (
    Aggregate,
    Deduplicate,
    Join,
    Limit,
    Node,
    Over,
    Sort,
    Union,
)
from tailrace.planner.logical.python import MapWithState

_OR_CHANGES = " With outputMode changes it runs as written, for a sink that can delete rows."
_BOUNDED_SIDES = {"left": [0], "semi": [0], "right": [1], "full": [0, 1]}


def check(plan: Node, mode: str) -> None:
    if not any(node.streaming for node in plan.walk()):
        raise QueryError("spec.sql reads none of spec.sources. Name one in its FROM clause.")
    if mode == "changes":
        return
    for node in plan.walk():
        if isinstance(node, KeyedRows):
            raise QueryError(
                f"rows with a primary key may be replaced or deleted, which {mode} cannot pass on. "
                "Use outputMode changes.",
                place=node.place,
            )
        if isinstance(node, Join) and node.set_operation and node.streaming:
            problem = f"{node.set_operation} on a stream is not supported."
            raise QueryError(problem + _OR_CHANGES, place="spec.sql")
    for node in reversed(list(plan.walk())):
        if found := _problem(node, mode, plan):
            advice = "" if isinstance(node, MapWithState) else _OR_CHANGES
            raise QueryError(found + advice, place=node.place or "spec.sql")
    if mode == "complete" and not _aggregates(plan):
        raise QueryError(
            "spec.outputMode: complete needs an aggregate, as the whole result must be kept. "
            "Use append, or add a GROUP BY."
        )


def _aggregates(node: Node) -> bool:
    return any(isinstance(below, Aggregate) and below.streaming for below in node.walk())


def _problem(node: Node, mode: str, plan: Node) -> str | None:
    if any(subquery.plan.streaming for subquery in node.subqueries()):
        return "a subquery in an expression may read only static tables, not a stream."
    if not node.streaming:
        is_session = isinstance(node, Aggregate) and node.session
        return "session_window is supported only on a stream." if is_session else None
    match node:
        case Join():
            return _stream_join_problem(node, mode) if node.joins_streams else _join_problem(node)
        case Aggregate():
            return _aggregate_problem(node, mode)
        case Over():
            return _window_function_problem(node, mode)
        case Deduplicate() if node.mark and not any(key.event_time for key in node.keys):
            return (
                "DISTINCT in an aggregate, such as count(DISTINCT ...), would have to remember "
                "every value for ever. Group by window() of a watermarked time, or use "
                "approx_count_distinct."
            )
        case MapWithState() if mode != "append" and _aggregates(node):
            return (
                f"{node.name} after an aggregate needs outputMode append, or it would count twice."
            )
        case MapWithState() if node.mode not in (None, mode) and not (
            node.mode == "append" and _aggregates(plan)
        ):
            return (
                f"{node.name} was given the output mode {node.mode}, so the query needs that too."
            )
        case Union() if not all(child.streaming for child in node.children):
            return "UNION cannot mix a stream with static rows."
        case Sort() if mode != "complete" or not _aggregates(node):
            return "a stream can be sorted only after an aggregate, with outputMode complete."
        case Limit() if node.skipped:
            return "OFFSET is not supported on a stream."
        case Limit() if mode == "update":
            return "LIMIT on a stream needs outputMode append or complete."
    return None


def _join_problem(node: Join) -> str | None:
    kinds = ("left", "semi", "anti") if node.child.streaming else ("right",)
    if node.kind not in ("inner", *kinds):
        return (
            f"a {node.kind.upper()} join would have to wait for the stream's end to know which "
            "rows of the table have a match. Put the stream first and use INNER or LEFT JOIN."
        )
    return None


def _stream_join_problem(node: Join, mode: str) -> str | None:
    kind = node.kind.upper()
    if node.kind == "anti":
        return "an ANTI join of two streams is not supported. Use LEFT JOIN, and test for null."
    if mode == "complete" or (mode == "update" and node.kind not in ("inner", "semi")):
        return f"{kind} JOIN of two streams needs outputMode append."
    if mode == "update" and _aggregates(node):
        return "a join of an aggregate with a stream needs outputMode append."
    if node.kind != "inner" and not any(map(JoinTerms(node).closing, _BOUNDED_SIDES[node.kind])):
        return (
            f"{kind} JOIN of two streams must know when a row can no longer match. Give the "
            "sources watermarks, and bound their times in ON, such as b.ts BETWEEN a.ts AND "
            "a.ts + INTERVAL 1 HOUR."
        )
    return None


def _aggregate_problem(node: Aggregate, mode: str) -> str | None:
    if mode != "append" and _aggregates(node.child):
        return (
            f"an aggregate of an aggregate needs outputMode append: {mode} would count rows twice."
        )
    if node.session and mode == "update":
        return "session_window needs outputMode append or complete, as sessions merge."
    if node.session and len(node.keys) == 1:
        return "session_window needs another key in GROUP BY, such as the user's id."
    if len(node.event_time_keys) > 1 and mode != "complete":
        return "group by only one event time: the window or the watermark's column, not both."
    if mode == "append" and not any(
        key.column.event_time and node.session in (None, key.value) for key in node.keys
    ):
        hint = (
            "" if node.values else " For DISTINCT or UNION, see also the source's dropDuplicates."
        )
        return (
            "in outputMode append a group is emitted only when it is final, which needs a "
            "watermark on the source and a GROUP BY of window(its column, ...). Add them, or set "
            f"spec.outputMode to update or complete.{hint}"
        )
    return None


def _window_function_problem(node: Over, mode: str) -> str | None:
    name = node.items[0].value.spelling.shown.partition("(")[0]
    if node.closing is None:
        return (
            f"the window function {name}() OVER (...) on a stream must know when a partition is "
            "complete. Put window() of a watermarked time, or its start or end, in PARTITION BY."
        )
    if mode == "update" or (mode == "complete" and not _aggregates(node)):
        return f"{name}() OVER (...) needs outputMode append, or complete after an aggregate."
    return None
