"""Compares a cluster with its config, and says what would make them match. Changes nothing."""

import time
from dataclasses import dataclass

from ringlab.clusters.ec2 import firewall
from ringlab.clusters.ec2.account import Account
from ringlab.clusters.ec2.instances import Instance, live_instances
from ringlab.clusters.ec2.logins import key_file, key_name
from ringlab.clusters.ec2.owners import rule_label
from ringlab.clusters.ec2.placement import Image, Subnet, candidate_subnets, find_image, find_subnet
from ringlab.config.units import describe_duration, describe_moment, describe_size
from ringlab.errors import Refusal
from ringlab.places import DEFAULT_EC2_NODES, Ec2Plan


@dataclass(frozen=True)
class Changes:
    ec2: Ec2Plan
    kept: list[Instance]
    surplus: list[Instance]
    missing: int
    subnets: list[Subnet]  # To try in turn; only that of the kept nodes, if there are any.
    image: Image | None
    ssh_ranges: list[str]
    rule_label: str
    rules_differ: bool
    publicly: bool  # Whether the controller needs the nodes to have public addresses.
    notes: list[str]
    found_at: float

    @property
    def nodes(self) -> int:
        return len(self.kept) + self.missing

    @property
    def usd_per_hour(self) -> float | None:
        return None if self.ec2.usd_per_hour is None else round(self.nodes * self.ec2.usd_per_hour, 4)

    @property
    def renewed(self) -> list[str]:
        """The nodes whose lifetime starts again."""
        return [i.id for i in self.kept if i.deadline and (i.stopped or i.expired)]

    @property
    def later_deadlines(self) -> dict[str, float]:
        """A lifetime is only ever extended, so that a forgotten setting cannot end a run."""
        starts = {i.id: self.found_at if i.id in self.renewed else i.lifetime_from for i in self.kept}
        wanted = {name: int(start + self.ec2.lifetime_seconds) for name, start in starts.items()}
        return {i.id: wanted[i.id] for i in self.kept if i.deadline and i.deadline < wanted[i.id]}

    def lacks_address(self, instance: Instance) -> bool:
        """EC2 gives no public address to an instance with several network cards."""
        return self.publicly and instance.interfaces > 1 and not instance.public_address

    @property
    def steps(self) -> list[str]:
        ec2, steps = self.ec2, []
        if self.missing and self.image:
            kind = f"{ec2.instance_type} ({'spot' if ec2.spot else 'on demand'}{', with EFA' * bool(ec2.efa_cards)})"
            zones = " or ".join(subnet.zone for subnet in self.subnets)
            steps.append(f"launch {self.missing} x {kind} from {self.image.id}, together in {zones}")
        steps += [f"terminate {instance.id}, and all that is on it" for instance in self.surplus]
        steps += [f"start {instance.id}" for instance in self.kept if instance.stopped]
        steps += [
            f"have {i.id} stop at its deadline, and not terminate" for i in self.kept if i.terminates and not i.spot
        ]
        steps += [f"wait for {instance.id} to run" for instance in self.kept if instance.state == "pending"]
        steps += [f"give {instance.id} a public address" for instance in self.kept if self.lacks_address(instance)]
        if self.rules_differ:
            scope = "too" if self.rule_label else "only"
            steps.append(f"allow your SSH logins from {', '.join(self.ssh_ranges)} {scope}")
        return steps + [f"let {name} live until {describe_moment(at)}" for name, at in self.later_deadlines.items()]

    @property
    def cost(self) -> str:
        ec2, hourly = self.ec2, self.usd_per_hour
        lifetime = f"each node stops itself after {describe_duration(ec2.lifetime_seconds)}"
        disks = f"The disks ({describe_size(ec2.disk_bytes)} each) are billed on top, until `orchestrate down`."
        if hourly is None:
            return f"The price of {ec2.instance_type} is not known (hardware.usd_per_hour); {lifetime}. {disks}"
        return (
            f"{self.nodes} x {ec2.instance_type} cost {'up to about' if ec2.spot else 'about'} ${hourly:,.2f} an hour "
            f"at us-east-1's list price; {lifetime}, at ${hourly * ec2.lifetime_seconds / 3600:,.2f} in all. "
            f"{disks}"
        )


def find_changes(account: Account, ec2: Ec2Plan) -> Changes:
    if not (ec2.instance_type and ec2.image):
        raise Refusal(
            "this hardware profile names no EC2 instance type or image.\n"
            "Choose one that does, such as hardware=p3dn, or set hardware.instance_type and cluster.image."
        )
    live = live_instances(account)
    count = ec2.nodes or len(live) or DEFAULT_EC2_NODES
    kept, missing = live[:count], max(0, count - len(live))
    _check_alike(ec2, kept)
    subnets = [find_subnet(account, str(kept[0].subnet_id))] if kept else candidate_subnets(account, ec2)
    subnet = subnets[0]
    privately = firewall.reached_privately(account, ec2, subnet)
    if privately and ec2.address == "public":
        raise Refusal(f"cluster.address=public, but {subnet.id} gives no public addresses.")
    ranges = firewall.ssh_ranges(ec2, subnet, privately)
    group = firewall.find_group(account, subnet.vpc_id)
    label = rule_label(account, live)
    return Changes(
        ec2=ec2,
        kept=kept,
        surplus=live[count:],
        missing=missing,
        subnets=[other for other in subnets if other.public == subnet.public],
        image=find_image(account, ec2.image) if missing else None,
        ssh_ranges=ranges,
        rule_label=label,
        rules_differ=bool(firewall.rule_changes(group, ranges, label) if group else missing),
        publicly=not privately,
        notes=_notes(account, ec2, kept),
        found_at=time.time(),
    )


def _check_alike(ec2: Ec2Plan, kept: list[Instance]) -> None:
    """Nodes are never replaced unasked: they may hold runs, and capacity once given up may not come back."""
    for instance in kept:
        for key, wanted, found in (
            ("hardware.instance_type", ec2.instance_type, instance.instance_type),
            ("cluster.spot", ec2.spot, instance.spot),
            ("cluster.zone", ec2.zone or instance.zone, instance.zone),
            ("cluster.subnet_id", ec2.subnet_id or instance.subnet_id, instance.subnet_id),
        ):
            if wanted != found:
                raise Refusal(
                    f"the config has {key}={str(wanted).lower()}, but {instance.id} of cluster {ec2.name} has "
                    f"{str(found).lower()}.\nReplace the nodes with `orchestrate down` and then `up`, "
                    "or keep both with another cluster.name."
                )


def _notes(account: Account, ec2: Ec2Plan, kept: list[Instance]) -> list[str]:
    ours = key_name(account)
    cases = {
        f"launched with another key than {key_file()}; copy that file from the machine that launched it": [
            instance for instance in kept if instance.key_name != ours or not ours
        ],
        "not launched by ringlab, so it has no lifetime limit": [i for i in kept if not i.deadline],
        "one-time spot, which cannot stop and so takes no runs; replace it with `orchestrate down` and `up`": [
            instance for instance in kept if instance.terminates and instance.spot
        ],
        "launched without EFA, which takes `orchestrate down` and `up` to add": [
            instance for instance in kept if ec2.efa_cards and not instance.efa
        ],
    }
    return [f"{', '.join(i.id for i in instances)}: {what}." for what, instances in cases.items() if instances]
