"""From a query's logical plan to the plan that keeps its result up to date."""

from collections.abc import Callable, Collection

from tailrace.planner.changes.distinct import with_distinct_branches
from tailrace.planner.changes.endings import Result
from tailrace.planner.changes.keys import unique_keys
from tailrace.planner.changes.preparation import prepared
from tailrace.planner.changes.weights import with_weights
from tailrace.planner.logical.nodes import Node, kept, project
from tailrace.planner.rewrites.limits import unsorted
from tailrace.planner.rewrites.pushdown import push_filters


def incremental_plan(
    plan: Node, optimize: Callable[[Node], Node], refreshed: Collection[str], *, is_sorted: bool
) -> tuple[Node, Result]:
    """`is_sorted` says whether a sink shows the rows in their order."""
    columns = plan.columns
    plan, order = (unsorted(plan) if is_sorted else None) or (plan, ())
    plan = optimize(
        project(with_distinct_branches(push_filters(prepared(plan))), kept(plan.columns))
    )
    places = {column.id: n for n, column in reversed(list(enumerate(columns)))}
    keys = [sorted(map(places.__getitem__, key)) for key in unique_keys(plan) if key <= set(places)]
    rows, weight = with_weights(plan, refreshed)
    return rows, Result(
        columns=columns,
        keys=[tuple(key) for key in keys],
        order=[(len(columns) + n, each) for n, each in enumerate(order)],
        only_grows=weight is None,
    )
