"""What a workload is, and the goals that its figures are held to."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.harness import Trial

# By unit. A unit goes on to say what was measured, so that it reads after the number: "ms for one edit".
Figures = dict[str, float]


@dataclass(frozen=True)
class Goal:
    """At least `bound` times better than the best of `peers`; with no peers, at most `bound`."""

    bound: float
    peers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Metric:
    unit: str
    floor: Goal | None = None
    aim: Goal | None = None
    more_is_better: bool = False


@dataclass(frozen=True)
class Workload:
    title: str  # May name the `sizes`.
    measure: Callable[[Trial], Figures]
    peers: tuple[str, ...] = ()
    # With no peers, every figure is reported, and only those with a goal need listing.
    metrics: tuple[Metric, ...] = ()


def at_most(bound: float, *units: str) -> tuple[Metric, ...]:
    return tuple(Metric(unit, Goal(bound)) for unit in units)
