"""The probe: times a rank's start-up and steps, without changing a bit of what the script computes.

This part runs before the script, imports next to nothing, and waits for the script to import torch.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import faulthandler

from ..journal import Journal
from ..torch_import import after_torch_import


def install(setting: str) -> None:
    """`setting` is the command's start on the monotonic clock, a space, and the stem of our files."""
    origin, stem = setting.split(" ", 1)
    journal = Journal(f"{stem}.jsonl", float(origin))
    faulthandler.register(_signal.SIGURG, 2)  # The supervisor asks a hung rank for its stack with this.

    def attach() -> None:
        try:
            from .hooks import Probe

            Probe(journal, stem).attach()
        except Exception as error:
            journal.record("probe_failed", message=repr(error))

    after_torch_import(attach)
