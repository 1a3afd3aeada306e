"""Looks at every node before anything starts, and reports all that is wrong at once."""

import dataclasses
import os
import tempfile
from dataclasses import dataclass, field

from ringlab.clusters.agent import NodeProblem
from ringlab.clusters.cluster import Attachment, Nodes, in_parallel
from ringlab.control.fitting import assume_hardware, fit_data, fit_hardware, how_to_get_data
from ringlab.errors import Refusal, RinglabError
from ringlab.node import survey
from ringlab.node.survey import Facts
from ringlab.plan import Plan

_SURVEY_SECONDS = 150
_HEADROOM_BYTES = 16 << 20


@dataclass(frozen=True)
class Site:
    """A node that has passed preflight."""

    facts: Facts
    attachment: Attachment
    work_dir: str
    data_path: str | None


@dataclass(frozen=True)
class Cleared:
    plan: Plan
    sites: list[Site]
    link_port: int


@dataclass
class _Inspection:
    facts: Facts
    work_dir: str = ""
    data_path: str | None = None
    problems: list[str] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)


def preview(plan: Plan) -> Plan:
    """Fit a plan as far as can be done without connecting to anything."""
    if plan.cluster.kind != "local":
        return assume_hardware(plan)
    plan = _with_local_data(plan)
    if plan.hardware.gpus is not None:
        return assume_hardware(plan)
    return fit_hardware(plan, [survey.survey(plan.python, plan.env)] * plan.nodes)


def _with_local_data(plan: Plan) -> Plan:
    if plan.cluster.kind != "local" or not plan.training or plan.training.synthetic:
        return plan
    data = plan.training.data
    return fit_data(plan, survey.find_data(data.root, data.folder, data.files))


def preflight(plan: Plan, nodes: Nodes, code_bytes: int) -> Cleared:
    plan = _with_local_data(plan)
    one_machine = nodes.cluster.one_machine
    asked = [0] if one_machine else range(plan.nodes)
    need_bytes = code_bytes * (plan.nodes + 1 if one_machine else 2) + _HEADROOM_BYTES
    seen, errors = in_parallel(lambda index: _inspect(plan, nodes, index, need_bytes), asked)
    problems = [(index, str(error)) for index, error in errors.items()]
    problems += [(index, problem) for index, found in seen.items() for problem in found.problems]
    plan = plan.noting(*(f"On node {i}, {done}." for i, found in seen.items() for done in found.repairs))
    if one_machine and seen:
        seen = dict.fromkeys(range(plan.nodes), seen[0])

    facts = {index: found.facts for index, found in seen.items()}
    try:
        wiring = nodes.cluster.wire(nodes, plan, facts) if facts else None
    except RinglabError as error:
        wiring, problems = None, [*problems, (min(facts), str(error))]
    problems += wiring.problems if wiring else []
    if problems or not wiring:
        raise _refusal(plan, problems)

    plan = fit_hardware(wiring.plan, list(facts.values()))
    sites = [Site(s.facts, wiring.attachments[i], s.work_dir, s.data_path) for i, s in seen.items()]
    return Cleared(_fit_to_sites(plan, sites), sites, wiring.link_port)


def _inspect(plan: Plan, nodes: Nodes, index: int, need_bytes: int) -> _Inspection:
    agent = nodes[index]
    facts = Facts(**agent.call("describe", python=plan.python, env=plan.env, patience_seconds=_SURVEY_SECONDS))
    found = _Inspection(facts, problems=_software_problems(plan, facts))
    for role in plan.roles:
        command, python = role.command, facts.python and facts.python["command"]
        if index not in role.nodes:
            continue
        if command.file and os.path.isabs(command.file) and not agent.call("has_file", path=command.file):
            found.problems.append(f"{command.file} does not exist.\nOnly what is under {plan.workdir} is shipped.")
        on_path = not command.is_python and not command.file
        if on_path and not agent.call("find_program", name=command.argv[0], python=python, env=plan.env):
            found.problems.append(f"there is no command called {command.argv[0]!r} on its PATH.")
    if plan.training and not plan.training.synthetic:
        wanted = plan.training.data
        data = agent.call("find_data", root=wanted.root, folder=wanted.folder, files=wanted.files)
        found.data_path = data["path"]
        if data["problem"]:
            what = f"{wanted.name} is not in {data['path']}" if data["absent"] else data["problem"]
            found.problems.append(f"{what}.\n{how_to_get_data(plan.training)} data=synthetic needs no files.")
    try:
        found.work_dir = _prepare_work_dir(plan, nodes, index, need_bytes)
    except NodeProblem as problem:
        found.problems.append(str(problem))
    try:
        found.repairs = agent.call("repair", caps=not nodes.cluster.one_machine, patience_seconds=_SURVEY_SECONDS)
    except NodeProblem as problem:
        found.problems.append(str(problem))
    return found


def _prepare_work_dir(plan: Plan, nodes: Nodes, index: int, need_bytes: int) -> str:
    work_dir = plan.cluster.work_dir
    home = os.path.expanduser("~")
    # Accounts in containers and CI often have no home to write to.
    if nodes.cluster.one_machine and work_dir.startswith(f"{home.rstrip('/')}/.") and not os.access(home, os.W_OK):
        work_dir = tempfile.gettempdir()
    return str(nodes[index].call("prepare_work_dir", work_dir=work_dir, need_bytes=need_bytes))


def _software_problems(plan: Plan, facts: Facts) -> list[str]:
    commands, python = [role.command for role in plan.roles], facts.python
    advice = "Name an interpreter that has it with cluster.python=PATH; conda and modules are not loaded for us."
    if not python:
        needed = any(command.is_python for command in commands)
        return [f"{plan.python} {facts.python_problem}.\nName the interpreter with cluster.python=PATH."] * needed
    missing = ["torch"] * (any(command.needs_torch for command in commands) and not python["torch"])
    missing += ["numpy"] * (plan.training is not None and not python["numpy"])
    where = f"{python['command']} (Python {python['version']})"
    return [
        f"{where} has no {name}.\nInstall it: {python['command']} -m pip install {name}\n{advice}" for name in missing
    ]


def _fit_to_sites(plan: Plan, sites: list[Site]) -> Plan:
    versions = {str(site.facts.python["torch"]) for site in sites if site.facts.python}
    if len(versions) > 1:
        plan = plan.noting(f"The nodes have different versions of torch: {', '.join(sorted(versions))}.")
    line_rate_bps = plan.line_rate_bps or min(site.attachment.line_rate_bps or 0 for site in sites) or None
    return dataclasses.replace(plan, line_rate_bps=line_rate_bps)


def _refusal(plan: Plan, problems: list[tuple[int, str]]) -> Refusal:
    if plan.cluster.kind == "local":
        return Refusal("\n".join(problem for _, problem in problems))
    by_text: dict[str, list[str]] = {}
    for index, problem in sorted(problems, key=lambda pair: pair[0]):
        by_text.setdefault(problem, []).append(f"{index} ({plan.cluster.hosts[index]})")
    lines = [
        f"node{'s' * (len(names) > 1)} {', '.join(names)}: " + problem.replace("\n", "\n  ")
        for problem, names in by_text.items()
    ]
    count = f"{len(lines)} problems" if len(lines) > 1 else "a problem"
    return Refusal("\n".join([f"preflight found {count}, so nothing was started.", *lines]))
