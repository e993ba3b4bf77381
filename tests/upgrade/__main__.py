"""Takes over from release 0.1.0, and accounts for every record and fire."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.chaos.__main__ import until_stopped
from tests.upgrade.run import OLD_PYTHON, Upgrade, stage

EXAMPLES = 8  # of each kind of violation


def summary(upgrade):
    yield from (f"  {name}: {value}" for name, value in upgrade.facts.items())
    yield f"  violations: {len(upgrade.violations):,}"
    by_kind = defaultdict(list)
    for violation in upgrade.violations:
        kind, _, detail = violation.partition(":")
        by_kind[kind].append(detail.strip())
    for kind, details in by_kind.items():
        yield f"    {kind}: {len(details):,}"
        yield from (f"      {detail}" for detail in details[:EXAMPLES])


async def upgrades(jobs, folder):
    """Returns whether all was well."""
    passed = True
    for scenario in (Upgrade.rolling_deploy, Upgrade.interrupted_migration):
        print(scenario.__name__.replace("_", " "), flush=True)
        upgrade = await stage(scenario, jobs, folder / scenario.__name__)
        print(*summary(upgrade), sep="\n", flush=True)
        passed = passed and not upgrade.violations
    return passed


def main():
    parser = argparse.ArgumentParser(prog="./dev upgrade", description=__doc__)
    parser.add_argument(
        "--jobs",
        type=int,
        default=144_000,
        help="ordinary jobs, besides about 1,800 others (default: 144000)",
    )
    options = parser.parse_args()
    if not 100 <= options.jobs <= 1_000_000:
        parser.error("--jobs must be from 100 to 1000000")
    if not OLD_PYTHON.exists():
        parser.error("release 0.1.0 is not installed; ./dev upgrade installs it")

    folder = Path(tempfile.mkdtemp(prefix="kcron-upgrade-"))
    try:
        passed = asyncio.run(until_stopped(upgrades(options.jobs, folder)))
    except (KeyboardInterrupt, asyncio.CancelledError):
        shutil.rmtree(folder)
        return 130
    if passed:
        shutil.rmtree(folder)
        return 0
    print(f"the calls, the logs and what 0.1.0 read are in {folder}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
