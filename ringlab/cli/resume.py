"""Goes on with a sweep, and runs only what is missing. A run of it that is still going is followed to its end."""

from pathlib import Path

from ringlab.archive.folder import find_run
from ringlab.archive.record import is_complete
from ringlab.archive.sweeps import SweepFolder, find_sweep, list_sweeps
from ringlab.cli.arguments import Parser, archive_dir_in, split_command, split_reference
from ringlab.cli.following import ctrl_c_cancels
from ringlab.cli.output import CANCELLED_STATUS, Output
from ringlab.cli.sweeping import alone, run_slots
from ringlab.control.watch import Observer, watch
from ringlab.errors import Refusal
from ringlab.report.summary import count, reference
from ringlab.studies.sweep import all_slots, check_nodes, is_finished, latest_runs, restore_cells

_USAGE = "orchestrate resume [SWEEP_OR_RUN] [KEY=VALUE...] [OPTION...] [-- COMMAND...]"
_EPILOG = "Left out, it is the latest sweep. Overrides apply to the runs that are still to come."


def main(arguments: list[str], output: Output) -> int:
    parser = Parser("resume", __doc__, _USAGE, _EPILOG)
    parser.add_argument("words", nargs="*", help="a sweep's id or name, or one of its runs")
    parser.add_argument("--failed", action="store_true", help="also run again what failed or timed out")
    ours, command = split_command(arguments)
    options, terminal = parser.parse_intermixed_args(ours), output.terminal
    named, overrides = split_reference(options.words)
    sweep = _find(archive_dir_in(overrides), named)
    with alone(sweep):
        for run in [run for run, record in sweep.runs() if not is_complete(record)]:
            terminal.say(f"Waiting for {run.id}, which went on without a controller.")
            with ctrl_c_cancels(run) as pressed:
                watch(run, Observer(lambda: None, terminal.note))
            if pressed:
                return CANCELLED_STATUS
        content, runs = sweep.read(), latest_runs(sweep)
        done = {
            slot for slot, (_, r) in runs.items() if (r["status"] == "succeeded" if options.failed else is_finished(r))
        }
        missing = [slot for slot in all_slots(len(content["cells"]), content["repeats"]) if slot not in done]
        cells = restore_cells(sweep, {cell for _, cell in missing}, overrides, command)
        if cells:
            check_nodes(list(cells.values()))
        terminal.say(f"{sweep.id}: {count(len(done), 'run')} finished, {len(missing):,} to go")
        return run_slots(sweep, cells, missing, output)


def _find(archive_dir: Path, named: str | None) -> SweepFolder:
    if sweep := find_sweep(archive_dir, named) if named else next(reversed(list_sweeps(archive_dir)), None):
        return sweep
    run = find_run(archive_dir, named)
    if (place := run.read().get("sweep")) and (sweep := find_sweep(run.path.parent, place["id"])):
        return sweep
    raise Refusal(
        f"{run.id} is not part of a sweep in this archive.\nRepeat it with: orchestrate rerun {reference(run)}"
    )
