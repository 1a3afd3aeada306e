"""Makes a run's trace from what the probe recorded."""

from ringlab.analysis.steps import WARMUP_STEPS
from ringlab.archive.folder import Record, RunFolder
from ringlab.archive.reading import all_ranks, first_event, read_events
from ringlab.traces.format import Trace
from ringlab.traces.recorded import step_from_events


def build_trace(run: RunFolder, record: Record) -> Trace | None:
    """A run too short to leave its warm-up still gives its last step."""
    for rank in (rank for rank in all_ranks(run, record) if rank.rank == 0):
        recorded = read_events(rank.traffic)
        steady = [own for own in recorded if own["step"] > WARMUP_STEPS] or recorded
        if steps := [step for own in steady if (step := step_from_events(own["events"]))]:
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
