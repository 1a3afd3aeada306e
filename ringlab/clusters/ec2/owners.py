"""Records in tags who launched an instance and which runs it holds, so that both are known without logging in."""

import getpass
import os
import re
import socket

from ringlab.clusters.ec2.account import Account
from ringlab.clusters.ec2.instances import LOOSE_FILE_TAG, OWNER_HOST_TAG, OWNER_TAG, RUN_TAG_PREFIX, Instance
from ringlab.clusters.ec2.logins import key_name

_TAG_LENGTH = 256


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return str(os.getuid())


def principal(arn: str) -> str:
    """Drop a role's session name, which changes with each login, unless it names a person."""
    name = arn.split(":", 5)[-1]
    if name.startswith("assumed-role/") and "@" not in name and "/AWSReservedSSO_" not in name:
        return name.rpartition("/")[0]
    return name


def caller(account: Account) -> str:
    return f"{_login()} (AWS {principal(account.identity['Arn'])})"[:_TAG_LENGTH]


def owner_tags(account: Account) -> dict[str, str]:
    return {OWNER_TAG: caller(account), OWNER_HOST_TAG: socket.gethostname()}


def not_own(account: Account, instances: list[Instance]) -> list[Instance]:
    """List those that someone else launched. Colleagues may share a key, or credentials, so both must match."""
    key = key_name(account) if instances else None
    return [
        i for i in instances if not key or i.key_name != key or (i.launched_by and i.launched_by != caller(account))
    ]


def describe_owner(instance: Instance) -> str:
    if instance.launched_by:
        return f"{instance.launched_by} on {instance.launched_from}"
    return f"whoever has the key pair {instance.key_name}" if instance.key_name else "someone unknown"


def rule_label(account: Account, instances: list[Instance]) -> str:
    """Return the description of the caller's SSH rules. Those of the first node's owner have none."""
    if not not_own(account, instances[:1]):
        return ""
    return re.sub(r"[^\w ./()@+=,-]", "_", f"{caller(account)} key {key_name(account)}", flags=re.ASCII)[:255]


def tag_run(account: Account, ids: list[str], run_id: str, archive_dir: str) -> None:
    origin = f"{_login()}@{socket.gethostname()}:{archive_dir}"
    account.tag(ids, {RUN_TAG_PREFIX + run_id: origin[:_TAG_LENGTH]})


def untag_run(account: Account, ids: list[str], run_id: str) -> None:
    account.call("delete_tags", Resources=ids, Tags=[{"Key": RUN_TAG_PREFIX + run_id}])


def tag_loose_file(account: Account, instance_id: str, path: str | None) -> None:
    if path:
        account.tag([instance_id], {LOOSE_FILE_TAG: path[:_TAG_LENGTH]})
    else:
        account.call("delete_tags", Resources=[instance_id], Tags=[{"Key": LOOSE_FILE_TAG}])
