"""A data set that another role holds, and what that role and its clients say to each other.

A request is JSON. The answer to a list of draws is a batch as torch.save writes it, and is read as tensors only.
"""

from __future__ import annotations

import datetime
import io
import json
import os
import socket
import struct
from typing import Any

import torch
from torch import Tensor
from torch._C._distributed_c10d import TCPStore

from .order import DataError, Draw, Split

_LENGTH = struct.Struct(">Q")
_PATIENCE = datetime.timedelta(minutes=30)  # The servers may take long to load their data.


def send(peer: socket.socket, data: bytes) -> None:
    peer.sendall(_LENGTH.pack(len(data)) + data)


def receive(peer: socket.socket, limit_bytes: int = 1 << 34) -> bytes:
    def exactly(count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            if not (piece := peer.recv(min(count - len(data), 1 << 20))):
                raise ConnectionError("Connection closed by peer")
            data += piece
        return bytes(data)

    (length,) = _LENGTH.unpack(exactly(_LENGTH.size))
    if length > limit_bytes:
        raise ConnectionError(f"a message of {length:,} bytes is too long")
    return exactly(length)


def directory(role: str, holds: bool) -> TCPStore:
    """Open the store at the role's port, in which each of its ranks says where it listens."""
    prefix = f"RINGLAB_ROLE_{role.upper()}"
    address, port = os.environ[f"{prefix}_ADDR"], int(os.environ[f"{prefix}_PORT"])
    return TCPStore(address, port, is_master=holds, timeout=_PATIENCE, wait_for_workers=False)


class ServedSplit(Split):
    def __init__(self, server: dict[str, Any], part: int) -> None:
        self._address, self._part = (server["address"], server["port"]), part
        self._length, self.classes, self.noun, self._identity = server["splits"][part]
        self._peers: dict[int, socket.socket] = {}  # By pid, since each of a loader's workers needs its own.

    def __len__(self) -> int:
        return int(self._length)

    def identity(self) -> int:
        return int(self._identity)

    def __getitems__(self, draws: list[Draw]) -> tuple[Tensor, Tensor]:
        if os.getpid() not in self._peers:
            self._peers = {os.getpid(): socket.create_connection(self._address)}
            self._peers[os.getpid()].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer = self._peers[os.getpid()]
        send(peer, json.dumps({"rank": int(os.environ["RANK"]), "part": self._part, "draws": draws}).encode())
        answer = torch.load(io.BytesIO(receive(peer)), weights_only=True)
        if isinstance(answer, str):
            raise DataError(answer)
        return answer[0], answer[1]


def served_data(role: str) -> tuple[tuple[Split, Split], bool]:
    """Return the two splits, and whether they are real. The ranks spread themselves over the servers."""
    servers = int(os.environ[f"RINGLAB_ROLE_{role.upper()}_WORLD_SIZE"])
    server = json.loads(directory(role, holds=False).get(str(int(os.environ["RANK"]) % servers)))
    return (ServedSplit(server, 0), ServedSplit(server, 1)), server["real"]
