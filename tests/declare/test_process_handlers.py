import pytest

from keyspace_cron.declare.sources import load_sources
from keyspace_cron.targets.base import RunContext
from keyspace_cron.targets.function.processes import Processes

HANDLER = """
    from pathlib import Path
    from keyspace_cron import handler

    @handler(process=True)
    def touch(path):
        Path(path).touch()
"""


@pytest.mark.parametrize("files", [["chores.py"], ["email.py"], ["json/__init__.py", "json/chores.py"]])
async def test_a_child_runs_a_handler_even_if_its_file_is_named_like_an_installed_module(
    write, tmp_path, files
):
    *_, source = [write(name, HANDLER) for name in files]
    function = load_sources([source]).handlers["touch"].function
    processes = Processes()
    try:
        await processes.call(function, [str(tmp_path / "ran")], {}, RunContext("r", "job", 0, 1))
    finally:
        await processes.close()
    assert (tmp_path / "ran").exists()
