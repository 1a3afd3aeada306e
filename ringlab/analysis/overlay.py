"""Sets measured runs beside replays and predictions of the same work."""

import contextlib
import functools
import math
from collections import defaultdict
from dataclasses import dataclass, field

from ringlab.analysis.forecast import Forecast, make_forecast
from ringlab.analysis.prediction import Case, Model, ideal_model
from ringlab.analysis.scaling import Point
from ringlab.analysis.traits import Kind
from ringlab.errors import Refusal
from ringlab.traces.format import FILE_NAME, Trace
from ringlab.traces.sources import load_trace
from ringlab.traces.typical import typical_step


@dataclass
class Overlay:
    """One workload at one size, over caps. None is no cap."""

    kind: Kind
    size: tuple[int, int]  # Ranks and nodes.
    forecast: Forecast
    alone_seconds: float  # A step without communication, which every curve's scaling factor is taken against.
    alone_words: str
    compression: float = 1
    measured: dict[int | None, Point] = field(default_factory=dict)
    replayed: dict[int | None, Point] = field(default_factory=dict)

    @property
    def caps(self) -> list[int | None]:
        return sorted(self.measured.keys() | self.replayed.keys(), key=lambda cap: cap or math.inf)

    @property
    def any_point(self) -> Point:
        return _any(self.measured or self.replayed)

    @property
    def source(self) -> str:
        return self.forecast.trace.run or self.forecast.trace.name

    def _case(self, cap_bps: float) -> Case:
        return Case(self.size[1], self.size[0] // self.size[1], cap_bps, self.compression)

    def predicted_seconds(self, cap_bps: float) -> float:
        return self.forecast.model.step_seconds(self._case(cap_bps))

    @functools.cached_property
    def ideal(self) -> Model:
        return ideal_model(typical_step(self.forecast.trace, self.alone_seconds))

    def ideal_seconds(self, cap_bps: float) -> float:
        return self.ideal.step_seconds(self._case(cap_bps))

    def predicted_use(self, cap_bps: float) -> float:
        return self.forecast.model.sent_bps(self._case(cap_bps)) / cap_bps

    def beyond(self, cap_bps: float) -> list[str]:
        return self.forecast.beyond(self._case(cap_bps))


def step_seconds(point: Point) -> float:
    value = point.steady("step_seconds")
    assert value
    return value.mean


def _any(line: dict[int | None, Point]) -> Point:
    return next(iter(line.values()))


def _trace_of(point: Point) -> Trace | None:
    for run in point.runs:
        with contextlib.suppress(Refusal):
            return load_trace(run.run.path / FILE_NAME)
    return None


def _is_replay(point: Point) -> bool:
    return bool(point.first.record.get("replay"))


def overlays(points: list[Point]) -> list[Overlay]:
    """A cap that was not applied has no place on these curves."""
    lines: dict[tuple[Kind, tuple[int, int]], dict[int | None, Point]] = defaultdict(dict)
    for point in points:
        if point.first.nodes > 1 and not point.kind.details["cap"]:
            lines[point.kind, point.size][point.first.cap_bps] = point
    recorded_by = {run.record["id"]: point for point in points for run in point.runs}
    real = {key: line for key, line in lines.items() if not _is_replay(_any(line))}
    traces = {key: trace for key, line in lines.items() if key not in real and (trace := _trace_of(_any(line)))}
    found: list[Overlay] = []
    replayed = set()
    for (kind, size), trace in sorted(traces.items(), key=lambda pair: -(pair[1].cap_bps or math.inf)):
        line = lines[kind, size]
        first = _any(line)
        replay, source = first.first.record["replay"], recorded_by.get(trace.run)
        as_recorded = source and replay["compression"] == 1 and not replay["step_seconds"]
        same = [key for key in real if source and as_recorded and key[1] == size and _same_work(key[0], source.kind)]
        replayed.update(same)
        for key in same or [(kind, size)]:
            if earlier := next((own for own in found if (own.kind, own.size) == key and _goes_on(own, line)), None):
                earlier.replayed = dict(sorted((earlier.replayed | line).items(), key=lambda pair: pair[0] or math.inf))
            elif overlay := _overlay(key[0], size, trace, real.get(key, {}), replay["step_seconds"]):
                overlay.replayed, overlay.compression = line, replay["compression"]
                found.append(overlay)
    for (kind, size), line in real.items():
        # The trace with the least to do with any cap.
        trace = next(
            filter(None, map(_trace_of, (line[cap] for cap in sorted(line, key=lambda cap: -(cap or math.inf))))), None
        )
        if (
            (kind, size) not in replayed
            and trace
            and any(line)
            and (overlay := _overlay(kind, size, trace, line, None))
        ):
            found.append(overlay)
    return found


def _goes_on(overlay: Overlay, line: dict[int | None, Point]) -> bool:
    """A folder's replays have a trace each, and together make one curve."""
    one, other = (
        (kind.subject, {**kind.details, "code": ""}) for kind in (_any(overlay.replayed).kind, _any(line).kind)
    )
    return one == other and not overlay.replayed.keys() & line.keys()


def _same_work(one: Kind, other: Kind) -> bool:
    return (one.subject, one.setting, one.gradients) == (other.subject, other.setting, other.gradients)


def _overlay(
    kind: Kind, size: tuple[int, int], trace: Trace, measured: dict[int | None, Point], given_seconds: float | None
) -> Overlay | None:
    if trace.of_tensors and not given_seconds:
        return None
    forecast = make_forecast(trace, given_seconds, ideal=False, calibrations=[])
    baseline = next((p.baseline for p in measured.values() if p.baseline and p.baseline.first.nodes == 1), None)
    alone = (
        (step_seconds(baseline), "the run on one node")
        if baseline
        else (forecast.model.step.compute_seconds, "the trace's computing")
    )
    return Overlay(kind, size, forecast, *alone, measured=measured)
