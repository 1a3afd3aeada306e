"""Collects this archive's runs from the EC2 cluster, then removes all that carries the cluster's tag."""

from pathlib import Path

from ringlab.cli.cluster_commands import add_question, confirm, overrides_parser
from ringlab.cli.output import Output
from ringlab.clusters.ec2.logins import other_clusters
from ringlab.clusters.ec2.teardown import find_holdings
from ringlab.config.compose import compose_for
from ringlab.infra.provision import account_for, bring_down, runs_on
from ringlab.plan import make_plan


def main(arguments: list[str], output: Output) -> int:
    parser = overrides_parser("down", __doc__, "Name another cluster with cluster.name=NAME and cluster.region=REGION.")
    add_question(parser)
    parser.add_argument("--no-collect", action="store_true", help="give up the files that are still on the nodes")
    options, terminal = parser.parse_intermixed_args(arguments), output.terminal
    plan = make_plan(compose_for("aws", options.overrides, Path.cwd()), Path.cwd(), runs=False)
    account = account_for(plan)
    holdings = find_holdings(account)
    verb = "GIVE UP" if options.no_collect else "stop and collect"
    unless = "" if options.no_collect else ", or give it up if its nodes do not answer"
    steps = [f"{verb} run {run.id}{unless}" for run, _ in runs_on(plan, account) if holdings.instances]
    steps += [f"terminate {i.id} ({i.instance_type}), and all that is on it" for i in holdings.instances]
    steps += [f"delete {name}" for name in holdings.others]
    where = f"cluster {account.cluster_name} in {account.region}"
    terminal.write(
        [f"For {where}, this will", *(f"  {step}" for step in steps)] if steps else [f"There is nothing of {where}."]
    )
    for problem in holdings.problems:
        terminal.note(problem)
    if not options.dry_run:
        if steps and not options.yes:
            confirm("Go ahead?")
        bring_down(account, holdings, plan, not options.no_collect, terminal.say)
        terminal.write([f"Nothing of {where} is left."] if steps else [])
    for name, region in other_clusters(account):
        terminal.note(f"Another cluster may still be up: orchestrate down cluster.name={name} cluster.region={region}")
    output.document({"name": account.cluster_name, "region": account.region, "changes": steps})
    return 0
