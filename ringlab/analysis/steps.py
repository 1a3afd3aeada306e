"""Step time and throughput."""

import statistics
from array import array
from collections import Counter
from typing import Any

from ringlab.archive.reading import RankFiles, lead_rank, read_rows

# The first step allocates memory, and in the second DDP rebuilds its buckets.
WARMUP_STEPS = 2


def summarise_steps(ranks: list[RankFiles]) -> dict[str, Any]:
    """Take times from the first rank that stepped, and samples from every rank of its role."""
    lead = lead_rank(ranks)
    if not lead:
        return {"count": 0, "median_seconds": None, "samples_per_second": None}
    seconds = array("d", (row["step_seconds"] for row in read_rows(lead.steps)))
    warmup = min(WARMUP_STEPS, len(seconds) - 1)
    median_seconds = statistics.median(seconds[warmup:])
    batches = [_usual_batch(rank) for rank in ranks if rank.role == lead.role]
    samples = sum(batches) if all(batches) else None
    return {
        "count": len(seconds),
        "median_seconds": median_seconds,
        "samples_per_second": samples / median_seconds if samples and median_seconds else None,
        "samples_per_step": samples,
        "warmup_steps": warmup,
    }


def _usual_batch(rank: RankFiles) -> int:
    """Return the commonest number of samples in a step, or 0 if that is unknown."""
    counts = Counter(int(row.get("samples", 0)) for row in read_rows(rank.steps))
    return max(counts, key=lambda samples: (counts[samples], samples), default=0)
