"""The import rules order the packages. This covers the modules within them."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def order_of(graph):
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    return list(TopologicalSorter(imports).static_order())


def test_no_modules_import_each_other_even_inside_functions_or_for_types():
    graph = grimp.build_graph("tailrace", "tailrace_operator", cache_dir=None)
    order = order_of(graph)
    assert order.index("tailrace.errors") < order.index("tailrace.driver.loop")

    graph.add_import(importer="tailrace.errors", imported="tailrace.driver.loop")
    with pytest.raises(CycleError):
        order_of(graph)
