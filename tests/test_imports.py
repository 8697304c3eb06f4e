"""import-linter orders the folders. This orders the modules, inside a folder too."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_even_lazily_or_for_types():
    graph = grimp.build_graph("autotune", "space", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # its error lists a cycle's modules
    assert order.index("space.ir.index") < order.index("autotune.library")
