"""What the faults can explain, and what they cannot.

A fault excuses only the process that it struck, only the attempts in flight there, and only if it was long
enough to cost a lease. Cut or slow connections, dropped replies, flushed scripts, deleted timers and a
restart of Redis never excuse a repeat by themselves.

Delays are judged by the fleet's own progress instead of by a fixed time, so a starved machine raises no
alarm. A one-off job ticks twice a second, and once later ticks have been starting for a while, an earlier
fire has no reason left to wait. That holds only among jobs that share their handlers and their nodes, so any
other handler has ticks of its own, or else no bound on its delays. Nodes claim the latest fires along with
the earliest, so ticks can overtake a backlog. The claims must therefore have reached the fire as well.
"""

from bisect import bisect_left
from copy import copy
from itertools import accumulate, pairwise
from typing import NamedTuple

from tests.chaos.evidence import FOREVER, LEASE_MS

OVERTAKE_MS = 900  # how far a fire can fall behind later ones, when claims of it are lost
STANDSTILL_MS = 3000
LEAD_MS, HIDDEN_MS = 600, 2000  # how early a burst is claimed, and how late it is if that claim is lost
IN_FLIGHT_MS = 500  # how long after its death a process's last request may reach Redis
TAKEOVER_MS = 2 * LEASE_MS + 1000  # by when a dead node's declarations have given way to a live one's
DEATHS = {"kill", "crash", "restart"}
# The last renewal may be a quarter of a lease old when a fault strikes; a second more is for a busy machine.
SILENCE_MS = LEASE_MS * 3 // 4 - 1000

# How long after each kind of fault the lease may still go unrenewed, and other requests still be stuck.
# A connection that a black hole has silenced is given up only when a request on it times out.
AFTERMATH_MS = {
    "kill": (0, 0),
    "crash": (0, 0),
    "restart": (0, 0),
    "start": (0, 0),
    "freeze": (300, 1000),
    "stall": (300, 1000),
    "refuse": (300, 1000),
    "black hole": (1300, 11_000),
    "redis restart": (300, 1000),
    "slow links": (300, 1000),
}


class Spell(NamedTuple):
    """Faults that follow each other without a break."""

    start_ms: int
    end_ms: int
    kinds: frozenset[str]


class Loss(NamedTuple):
    """A spell in which a process may have lost its runs."""

    stuck_ms: int  # since when it may have been unable to report
    handed_on_ms: int  # the soonest that others may have its runs
    end_ms: int


def _spells(faults, aftermath):
    spells = []
    for fault in sorted(faults, key=lambda fault: fault.start_ms):
        spell = Spell(fault.start_ms, fault.end_ms + aftermath(fault.kind), frozenset([fault.kind]))
        if spells and spell.start_ms <= spells[-1].end_ms:
            last = spells.pop()
            spell = Spell(last.start_ms, max(last.end_ms, spell.end_ms), last.kinds | spell.kinds)
        spells.append(spell)
    return spells


class Timeline:
    def __init__(self, faults, ticks, processes, fronts=(), bursts=()):
        """`ticks` maps the instant of each tick to when its run began. `processes` is by name.

        `fronts` has, in order, instants and the earliest fire that was unclaimed at each.
        `bursts` has the instants whose fires were claimed ahead.
        """
        self._follow(ticks)
        self._fronts = fronts
        self._processes = processes
        self.born_ms = {fault.node: fault.start_ms for fault in faults if fault.kind == "start"}
        self._ready_ms = {fault.node: fault.end_ms for fault in faults if fault.kind == "start"}
        self.died_ms = {fault.node: fault.end_ms for fault in faults if fault.kind in DEATHS}
        self.crashed = {fault.node for fault in faults if fault.kind == "crash"}  # those that a job killed
        self._troubles, self._losses = {}, {}
        for node in self.born_ms:
            own = [fault for fault in faults if fault.node in (node, None) and fault.kind in AFTERMATH_MS]
            own = [fault for fault in own if fault.end_ms >= self.born_ms[node]]
            own = [fault for fault in own if fault.start_ms <= self.died_ms.get(node, FOREVER)]
            self._troubles[node] = _spells(own, lambda kind: AFTERMATH_MS[kind][1])
            self._losses[node] = list(self._find_losses(node, own))
        spells = [spell for own in self._troubles.values() for spell in own if spell.kinds != {"start"}]
        self._struck_bursts = {
            at_ms
            for at_ms in bursts
            if any(s.start_ms <= at_ms + HIDDEN_MS and s.end_ms >= at_ms - LEAD_MS for s in spells)
        }

    def _follow(self, ticks):
        self._fires = sorted(ticks)
        self._starts = list(accumulate((ticks[fire] for fire in reversed(self._fires)), min))[::-1]

    def with_ticks(self, ticks):
        """The same faults, with delays judged by other ticks."""
        other = copy(self)
        other._follow(ticks)
        return other

    def _find_losses(self, node, faults):
        for start_ms, end_ms, kinds in _spells(faults, lambda kind: AFTERMATH_MS[kind][0]):
            long = end_ms - start_ms >= SILENCE_MS and kinds - {"redis restart", "slow links", "start"}
            if long or kinds & DEATHS:
                stuck_ms = max(one.start_ms for one in self._troubles[node] if one.start_ms <= start_ms)
                yield Loss(stuck_ms, start_ms + (0 if "restart" in kinds else SILENCE_MS), end_ms)

    def handled_by(self, due_ms):
        """By when a fleet in working order has dealt with what came due then."""
        if due_ms in self._struck_bursts:
            due_ms += HIDDEN_MS
        return self._reached(self._reached(due_ms) + OVERTAKE_MS)

    def _reached(self, due_ms):
        index = bisect_left(self._fires, due_ms)
        return max(self._starts[index], self._claimed_by(due_ms)) if index < len(self._starts) else FOREVER

    def _claimed_by(self, due_ms):
        for index in range(bisect_left(self._fronts, (due_ms,)), len(self._fronts)):
            at_ms, front_ms = self._fronts[index]
            if front_ms > due_ms:
                return at_ms
        return due_ms

    def heard_by(self, node, at_ms):
        """By when something that passed between this process and Redis then has arrived."""
        by_ms = self.handled_by(at_ms)
        for spell in self._troubles.get(node, ()):
            if spell.start_ms <= by_ms and spell.end_ms >= at_ms:
                by_ms = max(by_ms, self.handled_by(spell.end_ms))
        return by_ms

    def may_be_lost(self, attempt, repeated_ms=FOREVER):
        """Whether its process may have lost this attempt, in time for a repeat at that instant."""
        reported_ms = FOREVER if attempt.end_ms is None else self.handled_by(attempt.end_ms)
        return any(
            loss.stuck_ms <= reported_ms
            and attempt.start_ms <= self.heard_by(attempt.node, loss.end_ms)
            and loss.handed_on_ms <= repeated_ms
            for loss in self._losses.get(attempt.node, ())
        )

    def may_be_lost_unstarted(self, earliest_ms, latest_ms, repeated_ms, node=None):
        """Whether a process may have lost, without starting it, an attempt given between those instants."""
        return any(
            loss.stuck_ms <= latest_ms
            and earliest_ms <= self.heard_by(name, loss.end_ms)
            and loss.handed_on_ms <= repeated_ms
            for name, losses in self._losses.items()
            if node in (None, name)
            for loss in losses
        )

    def is_well(self, node, from_ms, until_ms):
        alive = self.born_ms.get(node, FOREVER) < from_ms and until_ms < self.died_ms.get(node, FOREVER)
        return alive and not any(s.start_ms <= until_ms and s.end_ms >= from_ms for s in self._troubles[node])

    def well_process(self, from_ms, until_ms):
        return next((node for node in self.born_ms if self.is_well(node, from_ms, until_ms)), None)

    def release_at(self, at_ms):
        """The release whose declarations were in force, if one process had long been the newest, and well."""
        from_ms = at_ms - TAKEOVER_MS
        recent = [
            n
            for n, born_ms in self.born_ms.items()
            if born_ms <= at_ms and self.died_ms.get(n, FOREVER) >= from_ms
        ]
        newest = max(recent, key=self.born_ms.get, default=None)
        if not self.is_well(newest, from_ms, at_ms):
            return None
        rivals = [node for node in recent if self._ready_ms[node] >= self.born_ms[newest]]
        releases = {self._processes[node].release for node in rivals}
        return releases.pop() if len(releases) == 1 else None

    def absences(self, handler):
        """Each (from, until) in which no process had a handler that only some have."""
        having = [node for node, process in self._processes.items() if handler in process.handlers]
        gone_ms = 0
        for node in sorted(having, key=self.born_ms.get):
            if gone_ms < self.born_ms[node]:
                yield gone_ms, self.born_ms[node]
            gone_ms = max(gone_ms, self.died_ms.get(node, FOREVER) + IN_FLIGHT_MS)

    def standstills(self, busy_ms):
        """Each (from, until, process) where nothing began, though jobs were due and that process was well.

        Without this, a fleet that stopped working would excuse its own delays.
        """
        for from_ms, until_ms in pairwise(sorted(busy_ms)):
            is_long = min(until_ms, self._fires[-1]) - from_ms > STANDSTILL_MS
            if is_long and (node := self.well_process(from_ms, until_ms)):
                yield from_ms, until_ms, node
