"""Messages between a loader and its own process. Both ends are petaudio, and no one else has the socket."""

import array
import pickle
import socket
import struct
from collections.abc import Sequence
from typing import Any

import cloudpickle

_HEADER = struct.Struct("!Q")
# Linux passes no more in one message.
MAX_DESCRIPTORS = 250


def pack(message: Any) -> bytes:
    """Pickle a message. Functions go by value where they cannot be imported, as those of a notebook cannot."""
    return bytes(cloudpickle.dumps(message, pickle.HIGHEST_PROTOCOL))


def send(connection: socket.socket, packed: bytes, descriptors: Sequence[int] = ()) -> None:
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
    connection.sendmsg([_HEADER.pack(len(packed))], rights)
    connection.sendall(packed)


def receive(connection: socket.socket) -> tuple[bytearray, list[int]]:
    """Receive a packed message and its descriptors. Raises EOFError once the other end has gone."""
    header, descriptors, _, _ = socket.recv_fds(connection, _HEADER.size, MAX_DESCRIPTORS)
    header += _exactly(connection, _HEADER.size - len(header))
    return _exactly(connection, _HEADER.unpack(header)[0]), descriptors


def unpack(packed: bytearray) -> Any:
    return pickle.loads(packed)


def _exactly(connection: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := connection.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return data
