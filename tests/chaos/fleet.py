"""The node processes, each behind a proxy of its own."""

import asyncio
import subprocess
import sys
from pathlib import Path

from tests.chaos.evidence import RELEASES, Fault, Process, now_ms
from tests.support.waiting import eventually

NAMESPACE = "chaos"
PATIENCE_S = 60
CRASH_STATUS = 70  # of a process that a job has killed
ROOT = Path(__file__).parents[2]


class Seat:
    """A place for one node at a time. Each process that fills it has a new name."""

    def __init__(self, number, proxy, folder, handlers):
        self.proxy = proxy
        self.lock = asyncio.Lock()  # held by a fault
        self.starts = []
        self.processes = {}  # by name
        self.process = None
        self.release = RELEASES[0]  # of the next process
        self.handlers = handlers
        self._number = number
        self._folder = folder

    @property
    def name(self):
        return self.starts[-1].node

    async def start(self):
        start = Fault("start", f"node-{self._number}-{len(self.starts)}", now_ms(), 0)
        self.starts.append(start)
        self.processes[self.name] = Process(self.release, self.handlers)
        log = self._folder / f"{self.name}.log"
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "tests.chaos.node",
                    self.proxy.url,
                    NAMESPACE,
                    self.name,
                    self._folder,
                    str(self.release),
                    *self.handlers,
                ],
                cwd=ROOT,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                process_group=0,  # Ctrl-C is for the fault run, which then ends its nodes
            )
        await eventually(lambda: "ready\n" in log.read_text() or self.process.poll() is not None, PATIENCE_S)
        self.expect_alive()
        start.end_ms = now_ms()

    def expect_alive(self):
        """Only the killer may end a process, and only one seat has it."""
        if self.process.poll() not in (None, CRASH_STATUS):
            raise RuntimeError(f"{self.name} exited by itself; see its log in {self._folder}")

    async def stop(self):
        self.process.terminate()
        await eventually(lambda: self.process.poll() is not None, PATIENCE_S)
        self.process.stdin.close()
        if self.process.returncode not in (0, CRASH_STATUS):
            raise RuntimeError(f"{self.name} did not stop cleanly; see its log in {self._folder}")

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process.stdin.close()
