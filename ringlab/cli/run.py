"""Runs distributed PyTorch training under a bandwidth cap, and archives what it measured."""

import os
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from ringlab.cli.arguments import Parser
from ringlab.cli.output import Output
from ringlab.config.groups import GROUPS, config_files
from ringlab.errors import Refusal
from ringlab.node.journal import monotonic_seconds
from ringlab.node.tools import read_text

if TYPE_CHECKING:
    from ringlab.plan import Plan

_USAGE = """orchestrate [KEY=VALUE...] [--dry-run] [--detach] [--json] [-- SCRIPT_OR_COMMAND ARG...]
       orchestrate ls | status | logs | attach | cancel  [RUN]
       orchestrate doctor | up | down  [KEY=VALUE...]
       orchestrate data fetch | verify  NAME
       orchestrate init"""
_KEYS = """
keys:
  nodes=2 nproc=4       nodes, and ranks on each (by default one per GPU)
  bw=40Gbit             cap on each node's egress; null for none
  cluster.hosts=[a,b]   with cluster=ssh; also cluster.python, cluster.ssh_config, cluster.work_dir
  cluster.isolate=false local nodes on loopback: no cap, but they reach the internet
  train.steps=100       also train.epochs, .batch_size (per rank), .lr, .momentum, .weight_decay,
                        .seed, .augment, .workers, .eval_samples, .save_model
  data.root=~/data      where each node keeps its data sets
  network.subnet=CIDR   the network for gradients; also network.interface, .transport, .line_rate
  container.image=NAME  run the ranks in this image; also container.engine, .python, .mounts, .args
  cluster.region=NAME   on EC2; also cluster.name, .lifetime, .spot, .zone, .ssh_cidr
  +env.NAME=value       a variable for the ranks
  timeout=2h            also hang_timeout, startup_timeout, peer_timeout
  launcher=spawn        a fresh process for each rank, in place of a fork
  probe=false           do not time the ranks' steps
  name=TEXT             the run's name; also archive_dir, snapshot_limit

examples:
  orchestrate +exp=resnet50_cifar10 bw=40Gbit
  orchestrate nodes=2 nproc=4 -- train.py --lr 0.1
  orchestrate cluster=ssh 'cluster.hosts=[gpu-a,gpu-b]' bw=10Gbit --detach -- train.py"""


def main(arguments: list[str], output: Output) -> int:
    origin_seconds = _command_started()
    split = arguments.index("--") if "--" in arguments else len(arguments)
    groups = [f"  {'+' * (g == 'exp') + g + '=':<12}{', '.join(config_files(Path.cwd(), g))}" for g in GROUPS]
    parser = Parser("", __doc__, _USAGE, "\n".join(["groups (a conf/ folder here adds to them):", *groups, _KEYS]))
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="a group or key, as listed below")
    parser.add_argument("--dry-run", action="store_true", help="show the plan, and connect to nothing")
    parser.add_argument("--detach", action="store_true", help="start the run and return")
    options = parser.parse_intermixed_args(arguments[:split])
    if arguments[split:] in (["--"], ["--", ""]):
        raise Refusal("nothing follows `--`.\nName a script or a command there, or leave it out.")

    # A shell starts its background jobs deaf to this.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    plan = _plan(options.overrides, arguments[split + 1 :])
    return _dry_run(plan, output) if options.dry_run else _run(plan, output, origin_seconds, options.detach)


def _command_started() -> float:
    """Return when this process began, on the monotonic clock, so that start-up includes our own."""
    fields = read_text("/proc/self/stat").rpartition(")")[2].split()
    if not fields:
        return monotonic_seconds() - time.process_time()
    return monotonic_seconds() - (time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK"))


def _plan(overrides: list[str], command: list[str]) -> "Plan":
    from ringlab.config.compose import compose
    from ringlab.plan import make_plan

    return make_plan(compose(overrides, Path.cwd(), command), Path.cwd())


def _dry_run(plan: "Plan", output: Output) -> int:
    from ringlab.archive.record import planned_record, resolved_config
    from ringlab.config.units import describe_size
    from ringlab.control.launch import plan_secrets, snapshot_for
    from ringlab.control.preflight import preview
    from ringlab.report.summary import count, headline, opening_notes, plan_lines

    plan, snapshot, secrets = preview(plan), snapshot_for(plan), plan_secrets(plan)
    record = planned_record(plan, secrets)
    shipped = "ringlab's trainer"
    if snapshot:
        shipped = f"{count(len(snapshot.names), 'path')} from {snapshot.root}, {describe_size(snapshot.size_bytes)}"
    output.terminal.write([f"plan: {headline(record)}", *plan_lines(record, shipped, Path(plan.archive_dir))])
    for note in opening_notes(record):
        output.terminal.note(note)
    path = os.path.join(plan.archive_dir, record["id"])
    output.document({**record, "path": path, "config": resolved_config(plan, secrets)})
    return 0


def _run(plan: "Plan", output: Output, origin_seconds: float, detach: bool) -> int:
    from ringlab.archive.reading import all_ranks
    from ringlab.cli.following import ctrl_c_cancels, exit_status, show_run
    from ringlab.control.launch import prepare
    from ringlab.control.watch import Observer, await_start, follow_locked
    from ringlab.report.live import LiveView
    from ringlab.report.summary import headline, node_lines, opening_notes, reference

    terminal = output.terminal
    with prepare(plan, sys.argv[1:], origin_seconds) as launch, ctrl_c_cancels(launch.run):
        run, opening = launch.run, launch.run.read()
        terminal.write([headline(opening), *node_lines(run.read_json("hardware.json"))])
        for note in opening_notes(opening):
            terminal.note(note)
        if launch.start() and detach and (record := await_start(run, launch.nodes)):
            terminal.say(f"Started. Follow it and collect its files with: orchestrate attach {reference(run)}")
            output.document({**record, "path": str(run.path)})
            return 0
        with LiveView(terminal, opening, all_ranks(run, opening)) as view:
            record = follow_locked(run, launch.nodes, Observer(view.tick, terminal.note))
    show_run(run, record, output, notes_shown=len(opening["notes"]))
    return exit_status(record)
