"""Every transport through the conformance suite, and the suite against transports that are wrong."""

import pickle
import socket
import threading

import pytest
from launching import ENVIRONMENT, EXAMPLES

import hws
from hws.channels import tcp
from hws.channels.tcp import Tcp
from hws.objects.references import load_reference
from hws.testing import TransportSuite

Mailbox = load_reference(f"{EXAMPLES}/transport/mailbox_transport.py:Mailbox")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


class Launched(TransportSuite):
    launcher = ["mpiexec", "-n", "3"]


class TestMpi(Launched):
    transport = "mpi"


class TestShm(Launched):
    transport = "shm"


@pytest.mark.parametrize("scenario", ["order", "large"])
def test_tcp_between_processes(scenario):
    suite = Launched()
    suite.transport = "tcp"
    suite.run(scenario)


class TestTcpSimulated(TransportSuite):
    transport = Tcp
    options = {"host": "127.0.0.1"}


class TestMailbox(TransportSuite):
    transport = Mailbox


def test_the_example_transport_is_short_and_runs_launched(tmp_path):
    assert len((EXAMPLES / "transport/mailbox_transport.py").read_text().splitlines()) < 60
    suite = Launched()
    suite.transport = Mailbox
    suite.run("order")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("mangle", "message"),
    [
        (lambda count, frame: [] if count == 3 else [frame], "never came"),
        (lambda count, frame: [frame, frame], "came twice"),
        (lambda count, frame: [frame[:-1]], "a frame not sent to it"),
    ],
    ids=["loses", "repeats", "cuts"],
)
def test_a_faulty_transport_fails_the_suite(mangle, message, monkeypatch):
    class Faulty(Mailbox.sender):
        def send(self, record):
            self.given = getattr(self, "given", 0) + 1
            for frame in mangle(self.given, record):
                super().send(frame)

    monkeypatch.setitem(hws.testing.conformance._LIMITS, "lost_seconds", 0.5)
    suite = TransportSuite()
    suite.transport = type("Broken", (Mailbox,), {"sender": Faulty})
    with pytest.raises(hws.JobError, match=message):
        suite.test_records_arrive_once_and_in_order()


def test_tcp_listens_on_loopback_and_hears_only_those_with_the_secret():
    deliverer, heard = Tcp.deliverer(), []
    deliverer.start()
    host, port, _ = deliverer.address
    assert deliverer.server.getsockname()[0] == "127.0.0.1"
    thread = threading.Thread(target=lambda: heard.append(next(deliverer.generate())), daemon=True)
    thread.start()
    payload = pickle.dumps("from another job")
    with socket.create_connection((host, port), 10) as silent, socket.create_connection((host, port), 10) as other:
        challenge = tcp.read_exactly(other, tcp.CHALLENGE_BYTES)
        other.sendall(tcp.answer(b"another secret", challenge) + tcp.LENGTH.pack(len(payload)) + payload)
        with pytest.raises(ConnectionError):
            tcp.read_exactly(other, 1)
        silent.sendall(b"half")
        sender = Tcp.sender()
        sender.address = deliverer.address
        sender.start()
        sender.send(b"ours")
        thread.join(10)
        sender.finish()
    assert heard == [b"ours"]


def test_the_example_topology(job):
    job.run(EXAMPLES / "transport/topology.toml", ranks=2)
    assert job.lines("copy.txt") == (EXAMPLES / "transport/mailbox_transport.py").read_text().splitlines()
    assert list(job.counters()["streams"]["read -> write"]["transports"]) == ["mailbox"]
