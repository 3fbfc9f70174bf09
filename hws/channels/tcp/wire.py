"""What both ends of a connection agree on.

The deliverer greets with a random challenge, and the sender answers with its HMAC under a secret that reached
it with the address, through the job's own link. Only then are frames read, each after its length.
"""

import hmac
import socket
import struct
from typing import NamedTuple

CHALLENGE_BYTES = ANSWER_BYTES = 32
LENGTH = struct.Struct("<Q")


class Address(NamedTuple):
    host: str
    port: int
    secret: bytes


def answer(secret: bytes, challenge: bytes | bytearray) -> bytes:
    return hmac.digest(secret, challenge, "sha256")


def read_exactly(connection: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        count = connection.recv_into(rest)
        if not count:
            raise ConnectionError("the other end closed the connection")
        rest = rest[count:]
    return data
