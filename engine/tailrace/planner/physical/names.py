"""What a query calls its expressions, which a checkpoint keeps for whoever looks at its state."""

import re
from collections.abc import Iterable

from tailrace.dataflow.steps import Stage
from tailrace.planner.logical.nodes import Node
from tailrace.planner.physical.stateful.builder import described

_DECIMAL = re.compile(r"'[0-9]+\.[0-9]+'")


def user_names(plan: Node, stages: Iterable[Stage]) -> dict[str, str]:
    """The first name that each was given, or an empty one. Text in SQL may be a secret, so an
    expression with any is left out, unless the checkpoint has it already."""
    shapes = [inlet.shape for stage in stages for inlet in stage.inlets]
    stored = {spelled for shape in shapes for spelled in (*shape.keys, *shape.values)}
    names: dict[str, str] = {}
    for node in reversed(list(plan.walk())) if shapes else ():
        for column in node.columns:
            spelled = described(column)
            has_text = "'" in _DECIMAL.sub("", spelled)
            if column.spelling.origin and (spelled in stored or not has_text):
                names[spelled] = names.get(spelled) or ("" if "(" in column.name else column.name)
    return names
