"""The import scanner that keys the compiled caches."""

import ast

import pytest

from axtwin.common import sources
from tests.support.caches import find_modules


@pytest.mark.slow
def test_dependencies_include_every_import_that_python_parses():
    for name, path in find_modules().items():
        expected = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                expected |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{name} has a relative import"
                expected |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        assert expected & find_modules().keys() <= sources.find_dependencies(name), name
