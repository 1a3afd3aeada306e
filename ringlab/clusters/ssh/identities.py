"""Offers a host the keys that ssh would: the agent's, then the files in its config."""

import contextlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path

import paramiko
from paramiko.agent import AgentSSH
from paramiko.auth_strategy import AuthSource, AuthStrategy, InMemoryPrivateKey

from ringlab.clusters.ssh.target import Target


class _KeyAgent(AgentSSH):
    """Paramiko's own knows only $SSH_AUTH_SOCK, and not IdentityAgent."""

    def __init__(self, handle: socket.socket) -> None:
        super().__init__()
        self._connect(handle)  # type: ignore[attr-defined]


class Identities(AuthStrategy):
    def __init__(self, target: Target) -> None:
        super().__init__(paramiko.SSHConfig())
        self._target = target
        self.unusable: list[str] = []  # Key files that need a passphrase or a hardware token.

    def get_sources(self) -> Iterator[AuthSource]:
        target = self._target
        files = [file for file in target.identity_files if os.path.isfile(file)]
        with socket.socket(socket.AF_UNIX) as handle:
            held: list[paramiko.PKey] = []
            with contextlib.suppress(OSError, paramiko.SSHException):
                handle.connect(target.agent_socket or "")
                held += _KeyAgent(handle).get_keys()
            # Named keys go first: a server hangs up after a few wrong ones.
            named = {public for file in files for public in _public_halves(file)}
            yield from (InMemoryPrivateKey(target.user, key) for key in held if key.get_base64() in named)
            yield from (InMemoryPrivateKey(target.user, key) for file in files for key in self._load(file))
            if not target.identities_only:
                yield from (InMemoryPrivateKey(target.user, key) for key in held if key.get_base64() not in named)

    def _load(self, file: str) -> Iterator[paramiko.PKey]:
        """Yield a file's key with each certificate that may go with it, and then bare."""
        try:
            key = paramiko.PKey.from_path(file)
        except Exception:  # The cryptography library raises many kinds.
            if not file.endswith(".pub"):
                self.unusable.append(file)
            return
        if key.public_blob:
            yield key
        for certificate in self._target.certificate_files:
            with contextlib.suppress(OSError, ValueError):
                key.load_certificate(certificate)
                yield key
        key.public_blob = None
        yield key


def _public_halves(file: str) -> list[str]:
    with contextlib.suppress(OSError):
        return Path(file.removesuffix(".pub") + ".pub").read_text(errors="replace").split()[1:2]
    return []
