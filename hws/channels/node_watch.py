"""Notices a node that can no longer be reached, which MPI over TCP would wait for without end.

The first ranks of the nodes form a tree of TCP connections that carry no data. The kernel probes them, so a rank
that is merely inside a long call is never taken for lost. Where a firewall forbids them, there is no such watch.
"""

import errno
import selectors
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from hws.channels.link import Link

_FAN_OUT = 8
_CONNECT_SECONDS = 3
_PROBES = 4

_on_loss: list[Callable[[str], None]] = []


def watch_nodes(link: Link, silence_seconds: float, on_loss: Callable[[str], None]) -> None:
    """Collective the first time, and the watch then lasts as long as the process.

    The latest `on_loss` gets a message, in another thread.
    """
    if len(set(link.nodes)) == 1:
        return
    is_watching = bool(_on_loss)
    _on_loss[:] = [on_loss]
    if is_watching:
        return
    node, host = link.nodes[link.rank], socket.gethostname()
    if len(set(link.allgather(host))) == 1:
        return
    leads = link.nodes.index(node) == link.rank and hasattr(socket, "TCP_KEEPIDLE")
    server = None
    with suppress(OSError):
        server = socket.create_server(("", 0)) if leads else None
    addresses = link.allgather(server and (host, server.getsockname()[1]))
    parent = link.nodes.index((node - 1) // _FAN_OUT) if server and node else None
    connections: dict[socket.socket, str] = {}
    if parent is not None and addresses[parent]:
        with suppress(OSError):
            connections[socket.create_connection(addresses[parent], _CONNECT_SECONDS)] = addresses[parent][0]
    callers = link.allgather([(parent, connection.getsockname()[1], host) for connection in connections])
    if server:
        expected = {port: host for some in callers for called, port, host in some if called == link.rank}
        connections |= _accept(server, expected)
    if connections:
        threading.Thread(target=_watch, args=(connections, silence_seconds), name="hws node watch", daemon=True).start()


def _accept(server: socket.socket, expected: dict[int, str]) -> dict[socket.socket, str]:
    connections: dict[socket.socket, str] = {}
    with server, suppress(OSError):
        server.settimeout(_CONNECT_SECONDS)
        while expected:
            connection, (_, port) = server.accept()
            if port in expected:
                connections[connection] = expected.pop(port)
            else:
                connection.close()
    return connections


def _watch(connections: dict[socket.socket, str], silence_seconds: float) -> None:
    interval = max(1, round(silence_seconds / (_PROBES + 1)))
    selector = selectors.DefaultSelector()
    for connection in connections:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in (("IDLE", interval), ("INTVL", interval), ("CNT", _PROBES)):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, f"TCP_KEEP{option}"), value)
        selector.register(connection, selectors.EVENT_READ, connection)
    while selector.get_map():
        for key, _ in selector.select():
            # A rank that ends, even by a kill, closes its connection; the launcher deals with that.
            if key.data.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) not in (0, errno.ECONNRESET):
                silent = f"{connections[key.data]} has not answered {socket.gethostname()} for {silence_seconds:g} s"
                _on_loss[0](f"the network is cut, or a node is down: {silent}")
                return
            selector.unregister(key.data)
            key.data.close()
