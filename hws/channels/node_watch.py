"""Notices a node that can no longer be reached, which MPI over TCP would wait for without end.

The first ranks of the nodes form a ring of TCP connections that carry no data, so any cut parts one on each side. The
kernel probes them, so a rank inside a long call is never taken for lost. Where a firewall forbids them, there is no
such watch.
"""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from hws.channels.link import Link

_CONNECT_SECONDS = 3
_PROBES = 4

_on_loss: list[Callable[[str], None]] = []
#: The far ends, which only have to stay open.
_accepted: list[socket.socket] = []


def watch_nodes(link: Link, silence_seconds: float, on_loss: Callable[[str], None]) -> None:
    """Collective. Once it has begun, the watch lasts as long as the process.

    The latest `on_loss` gets a message, in another thread.
    """
    host, node, nodes = socket.gethostname(), link.nodes[link.rank], len(set(link.nodes))
    if nodes == 1:
        return
    is_watching, _on_loss[:] = bool(_on_loss), [on_loss]
    # A job that failed as it was set up may have brought only some ranks here.
    hosts, are_watching = zip(*link.allgather((host, is_watching)), strict=True)
    if all(are_watching) or len(set(hosts)) == 1:
        return
    server = None
    if link.nodes.index(node) == link.rank and hasattr(socket, "TCP_KEEPIDLE"):
        with suppress(OSError):
            server = socket.create_server(("", 0))
    address = link.allgather(server and (host, server.getsockname()[1]))[link.nodes.index((node - 1) % nodes)]
    if server and address:
        with suppress(OSError):
            arguments = socket.create_connection(address, _CONNECT_SECONDS), address[0], silence_seconds
            threading.Thread(target=_watch, args=arguments, name="hws node watch", daemon=True).start()
    link.allgather(None)
    if server:
        with server, suppress(OSError):  # Until none is left.
            server.settimeout(0.01)
            while True:
                _accepted.append(server.accept()[0])


def _watch(connection: socket.socket, host: str, silence_seconds: float) -> None:
    interval = max(1, round(silence_seconds / (_PROBES + 1)))
    connection.settimeout(None)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (("IDLE", interval), ("INTVL", interval), ("CNT", _PROBES)):
        connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, f"TCP_KEEP{option}"), value)
    try:
        # A rank that ends, even by a kill, closes its connection; the launcher deals with that.
        with connection, suppress(ConnectionResetError):
            connection.recv(1)
    except OSError:
        silent = f"{host} has not answered {socket.gethostname()} for {silence_seconds:g} s"
        _on_loss[0](f"the network is cut, or a node is down: {silent}")
