"""Runs the code blocks of a Markdown page as its reader would.

page = Page("docs/recipes/x.md", {"shop.internal:8000": f"127.0.0.1:{receiver.port}"})
async with Terminal(tmp_path) as terminal:
    page.save_files(tmp_path)  # each block whose first line is a comment like `# jobs.toml`
    await terminal.start(page.block("keyspace-cron run"), ready="ready, with")
    output = await terminal.run(page.block("keyspace-cron list"))
assert not page.unused
"""

import asyncio
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
_FENCE = re.compile(r"^```(?:python|toml|sh)\n(.*?)^```$", re.M | re.S)
_FILE_NAME = re.compile(r"# ([\w/.-]+\.(?:py|toml|sh))\n")
_ADDRESS = re.compile(r"""(?<=://)[^\s/"']+|[\w$.-]+\.(?:internal|example)\b|localhost\S*|\b127\.[\d.:]+""")
_NOT_INHERITED = re.compile(r"KEYSPACE_CRON_.*|REDIS_URL|PYTHONPATH|DJANGO_.*|.*_PROXY", re.I)


class Page:
    """The Python, TOML and shell blocks of a page, with each key of `swaps` replaced by its value.

    A block is given out only if every address in it came from a swap, so no example host is contacted.
    """

    def __init__(self, path, swaps=None):
        self.text = (ROOT / path).read_text()
        self._blocks = _FENCE.findall(self.text)
        self._swaps = swaps or {}
        self.unused = list(self._blocks)
        for old in self._swaps:
            assert any(old in block for block in self._blocks), f"no block of {path} has {old!r}"

    def block(self, text):
        """The one block that has this text in it."""
        found = [block for block in self._blocks if text in block]
        assert len(found) == 1, f"{len(found)} blocks have {text!r}"
        return self._use(found[0])

    def save_files(self, folder):
        for block in self._blocks:
            if name := _FILE_NAME.match(block):
                path = Path(folder, name[1])
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(self._use(block))

    def _use(self, block):
        self.unused = [other for other in self.unused if other != block]
        for old, new in self._swaps.items():
            block = block.replace(old, new)
        ours = {"{host}", *_ADDRESS.findall(" ".join(self._swaps.values()))}
        strange = set(_ADDRESS.findall(block)) - ours
        assert not strange, f"swap these for a server of the test's own: {sorted(strange)}"
        return block


class Command:
    """A script in a process group of its own, as a shell's foreground job is."""

    def __init__(self, script, folder, environment, stem):
        self.script = script
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                ["bash", "-eo", "pipefail", "-c", script],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._out.read_text()

    @property
    def log(self):
        """Standard output, then standard error."""
        return self.output + self._err.read_text()

    async def exited(self):
        await eventually(lambda: self.process.poll() is not None, 100)
        return self.process.returncode

    async def stop(self):
        """Press Ctrl-C, and return the exit status."""
        self.signal(signal.SIGINT)
        return await self.exited()

    def signal(self, number):
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)


class Terminal:
    """Runs shell text in a folder. Exports and functions carry over, and whatever still runs is ended."""

    def __init__(self, folder, *, programs=Path(sys.executable).parent, **variables):
        self.folder = Path(folder)
        self._own = self.folder / ".terminal"
        self._own.mkdir(parents=True)
        (self._own / "state").touch()
        self._commands = []
        self._environment = {
            **{name: value for name, value in os.environ.items() if not _NOT_INHERITED.fullmatch(name)},
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "BASH_ENV": str(self._own / "state"),
            "PYTHONUNBUFFERED": "1",
            **variables,
        }

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        try:
            await asyncio.gather(*(command.stop() for command in self._commands))
        finally:
            for command in self._commands:
                command.signal(signal.SIGKILL)

    async def run(self, script, *, status=0):
        """Its standard output; or, if it is meant to fail, its standard error too."""
        command = self._launch(
            f'{script}\n{{ export -p; declare -f; }} > "$BASH_ENV.$$"; mv "$BASH_ENV"{{.$$,}}'
        )
        assert await command.exited() == status, f"{script}\n{command.log}"
        return command.log if status else command.output

    async def start(self, script, *, ready):
        """A command that stays up, once it has printed `ready`."""
        command = self._launch(script)
        await eventually(lambda: ready in command.log or command.process.poll() is not None, 60)
        assert command.process.poll() is None, f"{script}\n{command.log}"
        return command

    def _launch(self, script):
        stem = self._own / str(len(self._commands))
        self._commands.append(Command(script, self.folder, self._environment, stem))
        return self._commands[-1]
