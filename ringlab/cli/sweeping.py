"""Runs the cells of a sweep one after another, for `orchestrate -m` and `resume`."""

import argparse
import contextlib
import dataclasses
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from ringlab.archive.folder import Record
from ringlab.archive.record import planned_record
from ringlab.archive.sweeps import SweepFolder
from ringlab.cli.following import ctrl_c_cancels
from ringlab.cli.output import CANCELLED_STATUS, Output
from ringlab.cli.running import planned_document
from ringlab.config.sweeps import Grid
from ringlab.control.launch import plan_secrets, prepare
from ringlab.control.preflight import preview
from ringlab.control.watch import Observer, follow_locked
from ringlab.errors import Refusal
from ringlab.node.journal import monotonic_seconds
from ringlab.plan import Plan
from ringlab.report.summary import count, headline, opening_notes, short_path
from ringlab.report.sweep import SweepView
from ringlab.studies.request import Request
from ringlab.studies.sweep import Cell, Slot, all_slots, check_nodes, latest_runs, plan_cells, save_sweep


def start_sweep(request: Request, grid: Grid, options: argparse.Namespace, output: Output) -> int:
    if options.detach:
        raise Refusal(
            "a sweep needs its controller, so it cannot be detached.\n"
            "Use tmux; `orchestrate resume` goes on after a break."
        )
    cells = plan_cells(request, grid)
    slots = all_slots(len(cells), grid.repeats)
    size = f"{count(len(cells), 'cell')} x {count(grid.repeats, 'repeat')}"
    if options.dry_run:
        records = [planned_document(preview(cell.plan)) for cell in cells]
        output.terminal.write(
            [f"plan: a sweep of {size}", *(f"  {c.label}: {headline(r)}" for c, r in zip(cells, records, strict=True))]
        )
        for note in dict.fromkeys(note for record in records for note in record["notes"]):
            output.terminal.note(note)
        output.document([{**records[slot[1]], "sweep": _place(None, slot, cells[slot[1]])} for slot in slots])
        return 0
    check_nodes(cells)
    sweep = save_sweep(grid, cells)
    with alone(sweep):
        output.terminal.say(
            f"{sweep.id} on cluster={', '.join(dict.fromkeys(c.plan.cluster.kind for c in cells))}: {size}"
        )
        return run_slots(sweep, dict(enumerate(cells)), slots, output)


@contextlib.contextmanager
def alone(sweep: SweepFolder) -> Iterator[None]:
    with sweep.folder.try_lock() as held:
        if not held:
            raise Refusal(f"another command is running {sweep.id}.\nWait for it, or stop it there with Ctrl-C.")
        yield


def _place(sweep_id: str | None, slot: Slot, cell: Cell) -> Record:
    return {"id": sweep_id, "repeat": slot[0], "cell": slot[1], "label": cell.label}


def run_slots(sweep: SweepFolder, cells: dict[int, Cell], slots: list[Slot], output: Output) -> int:
    content, refused, stopped = sweep.read(), {}, False
    total = len(content["cells"]) * content["repeats"]
    with SweepView(output.terminal, [cell for _, cell in slots], total) as view:
        for (_, index), (_, record) in latest_runs(sweep).items():
            view.learn(index, record["duration_seconds"] if record["status"] == "succeeded" else None)
        for slot in slots:
            cell = cells[slot[1]]
            plan = dataclasses.replace(cell.plan, sweep=_place(sweep.id, slot, cell))
            view.begin(cell.label + f" (repeat {slot[0] + 1})" * (content["repeats"] > 1))
            try:
                record = _run(sweep, plan, view)
            except Refusal as error:
                failure = {
                    "kind": "exit",
                    "node": None,
                    "rank": None,
                    "role": None,
                    "message": str(error),
                    "before_start": True,
                }
                record = refused[slot] = {
                    **planned_record(plan, plan_secrets(plan)),
                    "status": "failed",
                    "failure": failure,
                    "path": None,
                }
            except KeyboardInterrupt:
                stopped = True
                break
            view.end(record)
            if stopped := record["status"] == "cancelled" or bool(record.get("interrupted")):
                break
    return _close(sweep, total, refused, stopped, output)


def _run(sweep: SweepFolder, plan: Plan, view: SweepView) -> Record:
    with prepare(plan, sys.argv[1:], monotonic_seconds()) as launch, ctrl_c_cancels(launch.run) as pressed:
        sweep.note_run(launch.run)
        for note in opening_notes(launch.run.read()) if plan.nodes > 1 else launch.run.read()["notes"]:
            view.note_once(note)
        launch.start()
        record = follow_locked(launch.run, launch.nodes, Observer(view.tick, view.note))
    # Ctrl-C may come too late to cancel this run, and must still stop the sweep.
    return {**record, "interrupted": bool(pressed)}


def _close(sweep: SweepFolder, total: int, refused: dict[Slot, Record], stopped: bool, output: Output) -> int:
    by_slot = {slot: {**record, "path": str(run.path)} for slot, (run, record) in latest_runs(sweep).items()} | refused
    records = [by_slot[slot] for slot in sorted(by_slot)]
    succeeded = sum(record["status"] == "succeeded" for record in records)
    usual = sweep.archive_dir == Path.cwd() / "log_archives"
    name = sweep.id + f" {shlex.quote('archive_dir=' + short_path(sweep.archive_dir))}" * (not usual)
    output.terminal.say(f"sweep {'stopped' if stopped else 'ended'}: {succeeded:,} of {count(total, 'run')} succeeded")
    if succeeded < total:
        output.terminal.say(
            f"  Go on:   orchestrate resume {name}" if stopped else f"  Retry:   orchestrate resume {name} --failed"
        )
    output.terminal.write([f"  Figures: orchestrate report {name}"] if succeeded else [])
    output.document(records)
    return CANCELLED_STATUS if stopped else int(succeeded < total)
