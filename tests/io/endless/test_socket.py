import json
import socket
import threading
from contextlib import suppress

import pytest
from launching import wait_for

from hws import InputError


@pytest.fixture
def server(source, tmp_path):
    def start(**options):
        reader = source("socket", limits={"run_dir": tmp_path, "drain_seconds": 0.05}, **options)
        address = json.loads((tmp_path / "sockets.json").read_text())["feed"]
        assert address["host"] == "127.0.0.1"
        return reader, lambda: socket.create_connection(("127.0.0.1", address["port"]))

    return start


def expect(reader, records):
    got = []
    wait_for(lambda: got.extend(reader.take()) or len(got) >= len(records), 10)
    assert got == records


def test_lines_of_several_clients_do_not_mix(server, tmp_path):
    reader, connect = server()
    with connect() as first, connect() as second:
        first.sendall(b"a1\na")
        expect(reader, ["a1"])
        second.sendall(b"b1\r\nb2")
        expect(reader, ["b1"])
        first.sendall(b"2\n")
        expect(reader, ["a2"])
    expect(reader, ["b2"])
    assert reader.stop() == [] and json.loads((tmp_path / "sockets.json").read_text()) == {}


def test_a_bad_line_costs_only_itself(server, caplog):
    reader, connect = server(format="jsonl", longest_line=100)
    with connect() as client:
        client.sendall(b"1\n" + b"9" * 70_000 + b"\n\xff\n{\n2\n")
        expect(reader, [1, 2])
    reader.stop()
    assert [message.split(", ")[1][:6] for message in caplog.messages if "skip" in message] == [
        f"line {number}" for number in (2, 3, 4)
    ]


def test_a_stop_takes_what_was_sent_and_does_not_wait_for_a_flood(server):
    reader, connect = server()
    with connect() as early:
        early.sendall(b"early\n" * 1000)

    def flood(client):
        with client, suppress(OSError):
            while True:
                client.sendall(b"flood\n" * 1000)

    thread = threading.Thread(target=flood, args=(connect(),))
    thread.start()
    records = reader.stop()
    thread.join()
    assert records.count("early") == 1000 and set(records) <= {"early", "flood"}


def test_a_port_in_use_is_refused_before_any_work(source):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="already in use"):
        source("socket", port=taken.getsockname()[1])
