import ast
from importlib import import_module
from pathlib import Path

import keyspace_cron


def test_type_checkers_are_shown_the_same_names_that_python_finds():
    tree = ast.parse(Path(keyspace_cron.__file__).read_text())
    typed = {
        alias.asname: getattr(import_module(node.module), alias.name)
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("keyspace_cron.")
        for alias in node.names
    }
    assert typed == {name: getattr(keyspace_cron, name) for name in keyspace_cron.__all__}
