"""Finds each run's baseline and scaling factor, and pools repeats into points with intervals."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ringlab.analysis.measures import Measured
from ringlab.analysis.traits import Kind

# Student's t for a two-sided 95% interval, by degrees of freedom. Past the table, a series in 1 / df.
_T_95 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None  # Half of the 95% interval; None for one run.


def estimate(values: Iterable[float | None]) -> Estimate | None:
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return Estimate(known[0], None) if known else None
    freedom = len(known) - 1
    t = _T_95[freedom - 1] if freedom <= len(_T_95) else 1.96 + 2.372 / freedom + 2.82 / freedom**2
    return Estimate(statistics.fmean(known), t * statistics.stdev(known) / math.sqrt(len(known)))


@dataclass(eq=False)
class Point:
    """Runs that differ in nothing but chance."""

    runs: list[Measured]
    baseline: "Point | None" = None

    @property
    def first(self) -> Measured:
        return self.runs[0]

    @property
    def kind(self) -> Kind:
        return self.first.kind

    @property
    def size(self) -> tuple[int, int]:
        return self.first.world_size, self.first.nodes

    def of(self, quantity: Callable[[Measured], float | None]) -> Estimate | None:
        return estimate(map(quantity, self.runs))

    def steady(self, name: str) -> Estimate | None:
        return self.of(lambda run: getattr(run.steady, name))

    def _speed(self, run: Measured) -> float:
        """Per rank. Where a batch size is not known, each rank's step counts as the same work."""
        assert run.steady and self.baseline
        counted = all(other.samples_per_second for other in self.runs + self.baseline.runs)
        return (run.samples_per_second or 0) / run.world_size if counted else 1 / run.steady.step_seconds

    def factors(self) -> list[float | None]:
        """Return the scaling factor of each run."""
        if not self.baseline:
            return [None] * len(self.runs)
        usual = statistics.fmean(map(self._speed, self.baseline.runs))
        return [self._speed(run) / usual for run in self.runs]

    @property
    def scaling(self) -> Estimate | None:
        """The interval takes in the baseline's own."""
        own = estimate(self.factors())
        if not own or not self.baseline or own.margin is None or self.baseline is self:
            return own
        base = estimate(map(self._speed, self.baseline.runs))
        assert base
        return Estimate(own.mean, math.hypot(own.margin, own.mean * (base.margin or 0) / base.mean))


def pool(runs: Iterable[Measured]) -> list[Point]:
    groups = defaultdict(list)
    for run in runs:
        groups[run.kind, run.nodes, run.world_size, run.cap_bps or math.inf].append(run)
    return [Point(groups[key]) for key in sorted(groups)]


def scaling_points(runs: Iterable[Measured]) -> list[Point]:
    points = pool(run for run in runs if run.steady)
    by_place = defaultdict(list)
    for point in points:
        by_place[point.kind, point.first.cap_bps].append(point)
    for point in points:
        # One node suits any network. Uncompressed, it also suits any way of sending gradients.
        kind, plain = point.kind, tuple((name, "") for name, _ in point.kind.gradients)
        alone = (Kind(kind.subject, kind.setting, gradients, ()) for gradients in (kind.gradients, plain))
        matching = [
            other for place in ((kind, point.first.cap_bps), *((k, None) for k in alone)) for other in by_place[place]
        ]
        point.baseline = min(matching, key=lambda other: other.size)
    # Several nodes that are measured against only themselves have not scaled from anything.
    used = {point.baseline for point in points if point.baseline is not point}
    for point in points:
        if point.baseline is point and point.first.nodes > 1 and point not in used:
            point.baseline = None
    return points


def uncompressed_twins(points: list[Point]) -> list[tuple[Point, Point]]:
    """Pair each point that compresses gradients with the one that differs only in not doing so."""

    def place(point: Point, compress: str | None = None) -> object:
        kind, gradients = point.kind, dict(point.kind.gradients)
        gradients["compress"] = gradients["compress"] if compress is None else compress
        return kind.subject, kind.setting, tuple(gradients.items()), kind.network, point.size, point.first.cap_bps

    by_place = {place(point): point for point in points if point.first.nodes > 1}
    pairs = ((point, by_place.get(place(point, ""))) for point in by_place.values())
    return [(point, twin) for point, twin in pairs if twin and twin is not point]
