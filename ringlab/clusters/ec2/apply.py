"""Makes a cluster match its config. Each step looks before it acts, so a second call finishes an interrupted one."""

import contextlib
import fcntl
import time
from collections.abc import Callable, Iterator

from ringlab.clusters.agent import Unreachable
from ringlab.clusters.cluster import in_parallel
from ringlab.clusters.ec2 import firewall
from ringlab.clusters.ec2.account import Account
from ringlab.clusters.ec2.changes import Changes
from ringlab.clusters.ec2.instances import GONE_STATES, Instance, await_instances, live_instances
from ringlab.clusters.ec2.launch import Order, ensure_placement_group, interrupted_first, launch
from ringlab.clusters.ec2.lifetime import DEADLINE_TAG, write_time
from ringlab.clusters.ec2.logins import ensure_key_pair, state_folder, write_ssh_config
from ringlab.clusters.ssh.connection import ssh_agent
from ringlab.clusters.ssh.target import resolve_target
from ringlab.errors import Refusal, RinglabError

_BOOT_SECONDS = 900  # The large GPU types take several minutes to reach sshd.
_BOOT_POLL_SECONDS = 3


def apply_changes(account: Account, changes: Changes, users_config: str | None, say: Callable[[str], None]) -> None:
    with _alone(account):
        if [i.id for i in live_instances(account)] != [i.id for i in changes.kept + changes.surplus]:
            raise Refusal("the cluster has changed since it was looked at.\nRun the command again.")
        group_id = ""
        if changes.rules_differ or changes.missing:
            group_id = firewall.ensure_group(account, changes.subnets[0].vpc_id, changes.ssh_ranges)
        # The nodes that exist come first, so that a failed launch cannot cost them their longer life.
        if changes.kept:
            _revive(account, changes, users_config, say)
        if changes.surplus:
            account.call("terminate_instances", InstanceIds=[instance.id for instance in changes.surplus])
        if changes.missing:
            ids = _launch_missing(account, changes, group_id, say)
            try:
                _await_addresses(account, changes, ids)
            except RinglabError as error:
                raise RinglabError(str(error)) from error  # No longer a refusal: something has started.


@contextlib.contextmanager
def _alone(account: Account) -> Iterator[None]:
    folder = state_folder(account)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise Refusal(f"cannot write in {folder}: {error.strerror}.") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refusal(f"another command is changing cluster {account.cluster_name}.\nWait for it.") from None
        yield


def _launch_missing(account: Account, changes: Changes, group_id: str, say: Callable[[str], None]) -> list[str]:
    assert changes.image
    if changes.kept:
        placement_group = changes.kept[0].placement_group
    else:
        placement_group = ensure_placement_group(account) if changes.ec2.placement_group else None
    order = Order(changes.missing, changes.image, ensure_key_pair(account), group_id, placement_group)
    ids = launch(account, changes.ec2, order, interrupted_first(account, changes.subnets), say)
    say(f"Launched {', '.join(ids)}.")
    return ids


def _revive(account: Account, changes: Changes, users_config: str | None, say: Callable[[str], None]) -> None:
    if stopped := [instance.id for instance in changes.kept if instance.state in ("stopping", "stopped")]:
        await_instances(account, stopped, "stop", lambda i: not i or i.state != "stopping")
        account.call("start_instances", InstanceIds=stopped)
    instances = _await_addresses(account, changes, [instance.id for instance in changes.kept])
    if deadlines := changes.later_deadlines:
        say("Moving the deadline on each node.")
        config, addresses = write_ssh_config(account, changes.ec2, instances, users_config)
        await_logins(config, [addresses[name] for name in stopped], time.time())
        _extend(account, deadlines, config, addresses)


def _await_addresses(account: Account, changes: Changes, ids: list[str]) -> list[Instance]:
    instances = await_instances(account, ids, "start", _is_running)
    if lacking := [instance for instance in instances if changes.lacks_address(instance)]:
        _give_addresses(account, lacking)
        return await_instances(account, ids, "get an address", lambda i: bool(i and not changes.lacks_address(i)))
    return instances


def _is_running(instance: Instance | None) -> bool:
    if instance and instance.state in GONE_STATES:
        raise RinglabError(f"{instance.id} ended while starting: {instance.state_reason or 'AWS gave no reason'}.")
    return bool(instance and instance.state == "running")


def _give_addresses(account: Account, instances: list[Instance]) -> None:
    spare = [address for address in account.ours("describe_addresses", "Addresses") if not address.get("AssociationId")]
    tags = account.tag_specifications("elastic-ip")
    for instance in instances:
        address = spare.pop() if spare else account.call("allocate_address", Domain="vpc", TagSpecifications=tags)
        interface = instance.primary_interface
        account.call("associate_address", AllocationId=address["AllocationId"], NetworkInterfaceId=interface)


def _extend(account: Account, deadlines: dict[str, float], config: str, addresses: dict[str, str]) -> None:
    ids = list(deadlines)

    def tell(index: int) -> None:
        with contextlib.closing(ssh_agent(resolve_target(addresses[ids[index]], config), "python3")) as agent:
            agent.call("set_deadline", unix_seconds=int(deadlines[ids[index]]))

    told, errors = in_parallel(tell, range(len(ids)))
    for name in (ids[index] for index in told):
        account.call(
            "create_tags", Resources=[name], Tags=[{"Key": DEADLINE_TAG, "Value": write_time(deadlines[name])}]
        )
    if errors:
        raise RinglabError("\n".join(f"the lifetime of {ids[i]} was NOT extended: {e}" for i, e in errors.items()))


def await_logins(config: str, addresses: list[str], started_at: float) -> None:
    """Wait until new nodes take our key, which they do some time after they count as running."""

    def log_in(index: int) -> None:
        while True:
            try:
                return ssh_agent(resolve_target(addresses[index], config), "python3").close()
            except Unreachable:
                if time.time() > started_at + _BOOT_SECONDS:
                    raise
                time.sleep(_BOOT_POLL_SECONDS)

    if errors := in_parallel(log_in, range(len(addresses)))[1]:
        raise RinglabError("\n".join(f"cannot log in to {addresses[i]}: {error}" for i, error in errors.items()))
