"""What Slurm and PBS have in common, as the controller sees them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ringlab.jobs.request import JobPlan


@dataclass(frozen=True)
class Reply:
    status: int
    output: str
    errors: str

    @property
    def complaint(self) -> str:
        return " ".join((self.errors or self.output).split())[-500:] or f"exit status {self.status}"

    def narrowed(self, pattern: str) -> "Reply":
        """Keep only the first match in the output. With none, it is a failure."""
        found = re.search(pattern, self.output, re.MULTILINE)
        return Reply(self.status, found[0], self.errors) if found else Reply(self.status or 1, "", self.complaint)


Ask = Callable[..., Reply]  # Runs a command on the login node, with any `stdin` and `cwd`.


@dataclass(frozen=True)
class JobState:
    phase: str  # queued, running, ending or ended
    state: str | None = None  # In the scheduler's words. None if it has forgotten the job.
    reason: str | None = None
    expected_start: str | None = None


class Queue(Protocol):
    submitter: str
    id_pattern: str  # Finds the job's id in what the submitter prints.
    job_variables: str  # A pattern for those that a new job must not inherit from the one that it is submitted in.
    step_variables: str  # The same, for a new step.
    folder_variable: str

    def name(self, ask: Ask) -> str:
        """Return what the cluster calls itself, where its job ids do not say."""

    def test(self, ask: Ask, job: JobPlan, script: str) -> str | None:
        """Say why the job would never run."""

    def submission(self, job: JobPlan, folder: str) -> list[str]:
        """Return the command that submits the job, to be run in its folder."""

    def find(self, ask: Ask, folder: str) -> list[str]:
        """List the ids of the jobs submitted from a folder of this name. Raise Unreachable if that is not known."""

    def state(self, ask: Ask, job_id: str) -> JobState:
        """Raise Unreachable if the scheduler does not answer."""

    def cancel(self, ask: Ask, job_id: str) -> Reply: ...
