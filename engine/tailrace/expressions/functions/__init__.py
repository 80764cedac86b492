"""Spark's functions, by family. One that is not here is refused, never passed to DuckDB."""

import importlib
import pkgutil

from tailrace.expressions.functions.registry import FUNCTIONS, apply

__all__ = ["FUNCTIONS", "apply", "is_aggregate"]
_AGGREGATE_FAMILIES = (
    "aggregates",
    "statistics",
    "percentiles",
    "frequencies",
    "within_group",
    "distinct_counts",
    "elementwise",
    "count_min",
)

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")  # Importing a family registers it.


def is_aggregate(name: str) -> bool:
    """A function is an aggregate if its family has only those, or if it is named like one."""
    rule = FUNCTIONS[name].rule if name in FUNCTIONS else None
    module = getattr(rule, "func", rule).__module__ if rule else ""
    is_named_so = not {"agg", "accumulate", "combine"}.isdisjoint(name.split("_"))
    return is_named_so or module.rpartition(".")[2] in _AGGREGATE_FAMILIES
