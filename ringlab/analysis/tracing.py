"""Makes a run's trace from what the probe recorded."""

from collections import Counter

from ringlab.analysis.steps import WARMUP_STEPS
from ringlab.archive.folder import Record, RunFolder
from ringlab.archive.reading import RankFiles, all_ranks, first_event, read_events
from ringlab.traces.format import Step, Trace
from ringlab.traces.recorded import step_from_events


def build_trace(run: RunFolder, record: Record) -> Trace | None:
    ranks = all_ranks(run, record)
    for rank in (rank for rank in ranks if rank.rank == 0):
        if steps := _slowest_steps([peer for peer in ranks if peer.role == rank.role]):
            role = next(role for role in record["roles"] if role["name"] == rank.role)
            bandwidth, model = record["bandwidth"], first_event(read_events(rank.marks), "model_wrapped") or {}
            compress = (record["workload"] or {}).get("compress")
            return Trace(
                steps=steps,
                name=record["name"],
                run=record["id"],
                nodes=len(role["nodes"]),
                nproc=role["nproc"],
                cap_bps=bandwidth["requested_bps"] if bandwidth["applied"] else None,
                data=record["data"],
                compress=None if compress == "none" else compress,
                buffer_bytes=model.get("buffer_bytes", 0),
            )
    return None


def _slowest_steps(ranks: list[RankFiles]) -> list[Step]:
    """Take each step from the rank that computed longest, since the others would wait for it on any network.

    A run too short to leave its warm-up still gives its last step.
    """
    slowest: dict[tuple[int, int], Step] = {}
    for rank in ranks:
        seen: Counter[int] = Counter()  # A later attempt counts its steps from the start again.
        for own in read_events(rank.traffic):
            seen[own["step"]] += 1
            key, step = (seen[own["step"]], own["step"]), step_from_events(own["events"])
            if step and (key not in slowest or step.compute_seconds > slowest[key].compute_seconds):
                slowest[key] = step
    steady = [key for key in slowest if key[1] > WARMUP_STEPS]
    return [slowest[key] for key in sorted(steady or slowest)]
