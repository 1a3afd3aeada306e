"""Divides a cleared plan into what each node's supervisor is told."""

import os
import secrets as random_secrets

from ringlab.control.fitting import gpu_share, ranks_share_gpus
from ringlab.control.payload_arguments import payload_arguments
from ringlab.control.preflight import Cleared, Site, container_of, has_python_3_9
from ringlab.node.spec import NodeSpec, RoleSpec
from ringlab.plan import Plan, Role

_VISIBLE_DEVICES = {"rocm": "HIP_VISIBLE_DEVICES", "xpu": "ZE_AFFINITY_MASK"}


def node_specs(cleared: Cleared, run_id: str, secrets: list[str]) -> list[NodeSpec]:
    plan, sites = cleared.plan, cleared.sites
    link_secret = random_secrets.token_hex(32)
    shared_gpus = ranks_share_gpus(plan, [site.facts for site in sites])
    return [
        NodeSpec(
            run_id=run_id,
            index=index,
            nodes=plan.nodes,
            roles=[_role_spec(cleared, role, index) for role in plan.roles if index in role.nodes],
            env={
                **_network_variables(plan, site),
                **({"RINGLAB_BACKEND": "gloo"} if shared_gpus else {}),
                **plan.env,
                **_gpu_variables(plan, site, index),
            },
            env_defaults={
                "PYTHONUNBUFFERED": "1",
                "OMP_NUM_THREADS": str(_threads(plan, sites, site)),
                "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
            },
            python_folder=os.path.dirname(site.facts.python["command"]) if site.facts.python else None,
            probe=plan.probe,
            interface=site.attachment.interface,
            rate_bps=plan.rate_bps if plan.shapes else None,
            gpu_uuids=[gpu["uuid"] for gpu in gpu_share(plan, site.facts, index) if "uuid" in gpu],
            link_address=sites[0].attachment.address,
            link_port=cleared.link_port,
            link_secret=link_secret,
            secrets=secrets,
            timeout_seconds=plan.timeout_seconds,
            hang_timeout_seconds=plan.hang_timeout_seconds,
            startup_timeout_seconds=plan.startup_timeout_seconds,
            peer_timeout_seconds=plan.peer_timeout_seconds,
            container=container_of(plan, site.facts),
            container_python=site.facts.python["command"] if plan.container and site.facts.python else None,
        )
        for index, site in enumerate(sites)
    ]


def _role_spec(cleared: Cleared, role: Role, index: int) -> RoleSpec:
    plan, site, command = cleared.plan, cleared.sites[index], role.command
    argv = list(command.argv)
    if command.is_python:
        assert site.facts.python
        argv.insert(0, site.facts.python["command"])
    argv += payload_arguments(plan, site.data_path)
    reason = plan.spawn_reason(role) or _node_spawn_reason(site)
    assert role.nproc
    return RoleSpec(
        name=role.name,
        subfolder=role.name if len(plan.roles) > 1 else "",
        argv=argv,
        launcher="spawn" if reason else "fork",
        launcher_reason=reason,
        preload=list(command.preload),
        search_folder=command.search_folder,
        nproc=role.nproc,
        group_rank=role.nodes.index(index),
        group_size=len(role.nodes),
        master_address=cleared.sites[role.nodes[0]].attachment.address,
    )


def _node_spawn_reason(site: Site) -> str | None:
    python = site.facts.python
    assert python
    if site.facts.system != "Linux":
        return f"forking torch is not safe on {site.facts.system}"
    if python["build"] in ("rocm", "xpu"):
        return f"forking is not known to be safe with torch's {python['build']} build"
    if not python["reads_pythonpath"] or not has_python_3_9(site.facts):
        return f"{python['command']} does not load the start-up hook"
    return None


def _threads(plan: Plan, sites: list[Site], site: Site) -> int:
    """Share a machine's cores between all the ranks on it."""
    neighbours = [index for index, other in enumerate(sites) if other.facts.core_set == site.facts.core_set]
    return max(1, site.facts.cores // max(1, sum(map(plan.ranks_on, neighbours))))


def _network_variables(plan: Plan, site: Site) -> dict[str, str]:
    interface = site.attachment.interface
    # Without the `=`, NCCL takes eth1 to mean eth10 as well.
    variables = {
        "GLOO_SOCKET_IFNAME": interface,
        "TP_SOCKET_IFNAME": interface,
        "NCCL_SOCKET_IFNAME": f"={interface}",
    }
    if plan.transport == "tcp":
        variables |= {"NCCL_NET": "Socket", "NCCL_NET_PLUGIN": "none", "NCCL_MNNVL_ENABLE": "0"}
        variables |= {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": interface} if plan.device == "xpu" else {}
    return variables


def _gpu_variables(plan: Plan, site: Site, index: int) -> dict[str, str]:
    name = _VISIBLE_DEVICES.get(site.facts.python["build"] if site.facts.python else "", "CUDA_VISIBLE_DEVICES")
    if plan.hardware.device == "cpu":
        return {"CUDA_VISIBLE_DEVICES": ""}
    if plan.cluster.kind != "local" or plan.nodes == 1 or not site.facts.gpus:
        return {}
    return {
        name: ",".join(str(gpu["index"]) for gpu in gpu_share(plan, site.facts, index)),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # As nvidia-smi counts.
        # Nodes on one machine could reach each other's GPUs without the network, and so without the cap.
        "NCCL_HOSTID": f"ringlab-node{index}",
        "NCCL_P2P_DISABLE": "1",
        "NCCL_SHM_DISABLE": "1",
        "NCCL_NVLS_ENABLE": "0",
    }
