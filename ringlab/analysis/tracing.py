"""Makes a run's trace from what the probe recorded."""

import itertools

from ringlab.analysis.steps import WARMUP_STEPS
from ringlab.archive.folder import Record, RunFolder
from ringlab.archive.reading import RankFiles, all_ranks, first_event, read_events, read_rows
from ringlab.traces.format import Step, Trace
from ringlab.traces.recorded import held_back, step_from_events

_WAIT, _INPUT = "communication_seconds", "input_wait_seconds"


def build_trace(run: RunFolder, record: Record) -> Trace | None:
    """A run too short to leave its warm-up still gives its last step."""
    ranks = all_ranks(run, record)
    for rank in (rank for rank in ranks if rank.rank == 0):
        recorded = read_events(rank.traffic)
        steady = [own for own in recorded if own["step"] > WARMUP_STEPS] or recorded
        if numbered := [(own["step"], step) for own in steady if (step := step_from_events(own["events"]))]:
            role = next(role for role in record["roles"] if role["name"] == rank.role)
            bandwidth, model = record["bandwidth"], first_event(read_events(rank.marks), "model_wrapped") or {}
            compress = (record["workload"] or {}).get("compress")
            return Trace(
                steps=_at_slowest_pace(numbered, [peer for peer in ranks if peer.role == rank.role]),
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


def _at_slowest_pace(numbered: list[tuple[int, Step]], ranks: list[RankFiles]) -> list[Step]:
    """The rank that waited least in a step waited for the network alone. Any more of rank 0's waiting was for it.

    After a retry, the first attempt's rows stand in for those of the same steps in later ones.
    """
    count = max(number for number, _ in numbered)
    tables = [list(itertools.islice(read_rows(rank.steps), count)) for rank in ranks]

    def paced(number: int, step: Step) -> Step:
        rows = [row for table in tables for row in table[number - 1 : number] if _WAIT in row]
        if not rows or rows[0] not in tables[0]:
            return step
        own, slowest = rows[0], min(rows, key=lambda row: row[_WAIT])
        return held_back(step, own[_WAIT] - slowest[_WAIT], slowest.get(_INPUT, 0) - own.get(_INPUT, 0))

    return list(itertools.starmap(paced, numbered))
