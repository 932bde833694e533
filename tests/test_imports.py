"""The import graph, with the imports inside functions and those for type checking."""

import graphlib
import subprocess
import sys

import grimp


def test_no_file_is_in_an_import_cycle():
    graph = grimp.build_graph("convac", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    graphlib.TopologicalSorter(imports).prepare()  # a CycleError names the files


def test_the_package_loads_lazily_and_still_draws_in_a_notebook():
    script = (
        "import sys, convac; "
        "assert not {'numpy', 'torch', 'matplotlib'} & set(sys.modules); "
        "assert '<img' in convac.Geometry.square(4)._repr_html_()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
