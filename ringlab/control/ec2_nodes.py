"""What a run on EC2 needs besides SSH: a tag on its nodes while they hold its files, and a start if they stopped."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from ringlab.archive.folder import RunFolder
from ringlab.control.whereabouts import load_whereabouts
from ringlab.errors import RinglabError
from ringlab.places import ClusterPlan

if TYPE_CHECKING:
    from ringlab.clusters.ec2.account import Account


def _account(cluster: ClusterPlan) -> "Account":
    # Imported late, here and below, so that a run elsewhere does not wait for boto3.
    from ringlab.clusters.ec2.account import Account

    assert cluster.ec2
    return Account(cluster.ec2.name, cluster.ec2.region)


def nodes_awake(run: RunFolder, say: Callable[[str], None]) -> contextlib.AbstractContextManager[object]:
    """Keep the nodes that hold the run's files running, and stop again those that had to be started."""
    cluster = load_whereabouts(run).cluster
    if not cluster.ec2:
        return contextlib.nullcontext()
    from ringlab.clusters.ec2.power import Awake

    holders = run.read()["uncollected"] or range(len(cluster.hosts))
    return Awake(_account(cluster), cluster, [cluster.hosts[index] for index in holders], say)


def tag_nodes(run: RunFolder, cluster: ClusterPlan) -> None:
    """Call before anything is shipped. `down` refuses to remove a node with the tag, wherever it is typed."""
    if cluster.ec2:
        from ringlab.clusters.ec2.owners import tag_run

        tag_run(_account(cluster), list(cluster.hosts), run.id, str(run.path.parent))


def untag_nodes(run: RunFolder, say: Callable[[str], None]) -> None:
    """Call once the nodes hold nothing more of the run."""
    cluster = load_whereabouts(run).cluster
    if not cluster.ec2:
        return
    from ringlab.clusters.ec2.instances import live_instances
    from ringlab.clusters.ec2.owners import untag_run

    try:
        account = _account(cluster)
        if ids := [i.id for i in live_instances(account) if i.id in cluster.hosts and run.id in i.runs]:
            untag_run(account, ids, run.id)
    except RinglabError as error:
        say(f"Cannot remove this run's tag from its nodes: {error}")
