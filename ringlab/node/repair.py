"""Removes what a killed supervisor left behind: its processes and its cap."""

from __future__ import annotations

from . import cap, claims, processes
from .errors import NodeError


def repair(caps: bool) -> list[str]:
    """Clean up after dead runs, leave live ones alone, and say what was done."""
    done = []
    if orphans := processes.orphans():
        processes.kill_all(processes.orphans)
        done.append(f"ended {len(orphans)} leftover process(es) of a run whose supervisor had died")
    return done + (_remove_dead_caps() if caps else [])


def _remove_dead_caps() -> list[str]:
    done = []
    with claims.gate():
        for interface in cap.capped_interfaces():
            if any(holder.capped for holder in claims.holders(interface)):
                continue
            try:
                cap.remove(interface)
            except NodeError as error:
                raise NodeError(
                    f"an earlier run left its cap on {interface}, and it cannot be removed: "
                    f"{str(error).splitlines()[0]}\nRemove it there: sudo tc qdisc del dev {interface} root"
                ) from error
            done.append(f"removed the cap that a dead run had left on {interface}")
    return done
