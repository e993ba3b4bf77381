"""Handlers that watch this machine. Copy the file, and keep what you need."""

import logging
import shutil
import time
from pathlib import Path

from keyspace_cron import Fail, handler, scheduled

log = logging.getLogger(__name__)


@scheduled(every="5s", description="Shows that the scheduler is alive.")
async def heartbeat() -> None:
    """`@scheduled` makes a handler and its job in one. An `async def` runs on the node's event loop."""


@handler
def check_disk(path: str, min_free_percent: float = 1) -> None:
    """A plain `def` runs in a thread, so it may block. Its arguments come from the job."""
    usage = shutil.disk_usage(path)
    free_percent = 100 * usage.free / usage.total
    if free_percent < min_free_percent:
        # Any exception fails the attempt. `Fail` also says that a retry would not help.
        raise Fail(f"only {free_percent:.1f}% of the disk at {path} is free")
    log.info("%.0f%% of the disk at %s is free", free_percent, Path(path).resolve())


@handler
def report_old_files(folder: str, days: int) -> None:
    """Counts the files that a clean-up would remove, and removes nothing."""
    limit = time.time() - days * 86_400
    old = [file for file in Path(folder).iterdir() if file.is_file() and file.stat().st_mtime < limit]
    log.info("%d files in %s are over %d days old", len(old), Path(folder).resolve(), days)
