"""Reads a host as ssh names it: [USER@]HOST[:PORT], where an IPv6 address needs brackets only before a port."""

import ipaddress
import re

_BRACKETED = re.compile(r"(?P<user>.*@)?\[(?P<name>[^\[\]]+)\](:(?P<port>[0-9]{1,5}))?")
_WITH_PORT = re.compile(r"(?P<user>[^:]*@)?(?P<name>[^:@]+):(?P<port>[0-9]{1,5})")
_USER = re.compile(r"\w[\w.@-]*", re.ASCII)
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


def split_port(host: str) -> tuple[str, str | None]:
    """Return [USER@]HOST without brackets, which is how ssh takes a destination, and the port."""
    if match := _BRACKETED.fullmatch(host) or _WITH_PORT.fullmatch(host):
        return (match["user"] or "") + match["name"], match["port"]
    return host, None


def is_host(host: str) -> bool:
    user, at, name = split_port(host)[0].rpartition("@")
    if at and not _USER.fullmatch(user):
        return False
    return bool(_NAME.fullmatch(name)) or _is_ipv6_address(name)


def _is_ipv6_address(text: str) -> bool:
    try:
        zone = ipaddress.IPv6Address(text).scope_id
    except ValueError:
        return False
    return zone is None or bool(_NAME.fullmatch(zone))
