"""Imports a module by its path, for a node and its child processes alike."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType


def import_as(name: str, file: str) -> ModuleType:
    """Run a file as the module `name`. If it fails, no half-made module stays behind."""
    spec = spec_from_file_location(name, file)
    assert spec and spec.loader  # always, for a file with a module's suffix
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
