"""`Column.over`."""

from sqlglot import exp

from tailrace.spark.connect.expressions import expression, ordered
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.protocol import Message, pb


@expression("window")
def _window(planner: ConnectPlanner, message: Message) -> exp.Expr:
    order = [ordered(planner, each) for each in message.order_spec]
    return exp.Window(
        this=planner.tree(message.window_function).unalias(),
        partition_by=list(map(planner.operand, message.partition_spec)),
        order=exp.Order(expressions=order) if order else None,
        spec=_frame(planner, message.frame_spec) if message.HasField("frame_spec") else None,
    )


def _frame(planner: ConnectPlanner, message: Message) -> exp.Expr:
    by_rows = message.frame_type == pb.Expression.Window.WindowFrame.FRAME_TYPE_ROW
    spec = exp.WindowSpec(kind="ROWS" if by_rows else "RANGE")
    for end, bound, side in (
        ("start", message.lower, "PRECEDING"),
        ("end", message.upper, "FOLLOWING"),
    ):
        if bound.HasField("value"):
            spec.set(end, planner.operand(bound.value))
            spec.set(f"{end}_side", "FOLLOWING")
        elif not bound.current_row and bound.unbounded:
            spec.set(end, "UNBOUNDED")
            spec.set(f"{end}_side", side)
    return spec
