"""Nodes reached over SSH, with one Fabric connection to each."""

from ringlab.clusters.agent import Agent, local_agent
from ringlab.clusters.cluster import Nodes, Wiring, start_each
from ringlab.clusters.routes import wire_hosts
from ringlab.clusters.ssh.connection import ssh_agent
from ringlab.clusters.ssh.target import Target, resolve_target
from ringlab.errors import RinglabError
from ringlab.node.survey import Facts
from ringlab.places import ClusterPlan
from ringlab.plan import Plan


class SshCluster:
    one_machine = False

    def __init__(self, plan: ClusterPlan) -> None:
        self._plan = plan

    def target(self, index: int) -> Target:
        return resolve_target(self._plan.hosts[index], self._plan.ssh_config)

    def connect(self, index: int) -> Agent:
        target = self.target(index)
        return local_agent(self._plan.python) if target.is_ourselves else ssh_agent(target, self._plan.python)

    def wire(self, nodes: Nodes, plan: Plan, facts: dict[int, Facts]) -> Wiring:
        return wire_hosts(nodes, plan, facts)

    def start(self, nodes: Nodes, paths: list[str]) -> dict[int, RinglabError]:
        return start_each(nodes, paths)
