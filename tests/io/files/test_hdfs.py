"""Against a name node and a data node of Hadoop's own, on loopback. `make test-hdfs` fetches their jars."""

import os
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import fsspec
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from launching import ranks_of, wait, wait_for

from hws import InputError
from hws.io.formats import format_of

pytestmark = pytest.mark.hdfs

BLOCK_BYTES = 4096
ROWS = [{"a": n, "b": f"s{n}"} for n in range(3000)]


def write_settings(folder, url):
    any_port = "127.0.0.1:0"
    settings = {
        "fs.defaultFS": url,
        "hadoop.tmp.dir": folder / "data",
        "dfs.namenode.http-address": any_port,
        "dfs.namenode.fs-limits.min-block-size": BLOCK_BYTES,
        "dfs.blocksize": BLOCK_BYTES,
        "dfs.replication": 1,
        "dfs.webhdfs.enabled": "false",
        "dfs.datanode.hostname": "localhost",
        "dfs.datanode.address": any_port,
        "dfs.datanode.http.address": any_port,
        "dfs.datanode.ipc.address": any_port,
    }
    lines = [f"<property><name>{name}</name><value>{value}</value></property>\n" for name, value in settings.items()]
    for name in "core-site.xml", "hdfs-site.xml":  # Hadoop's defaults for HDFS override the first.
        (folder / name).write_text(f"<configuration>\n{''.join(lines)}</configuration>\n")
    (folder / "log4j.properties").write_text(
        "log4j.rootLogger=INFO,console\n"
        "log4j.appender.console=org.apache.log4j.ConsoleAppender\n"
        "log4j.appender.console.layout=org.apache.log4j.SimpleLayout\n"
    )
    for name in ("hdfs", "datanode", "static"):  # The jars lack the web pages, whose folders the servers look for.
        (folder / "webapps" / name).mkdir(parents=True)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hadoop")
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"hdfs://127.0.0.1:{free.getsockname()[1]}"
    write_settings(folder, url)
    java = ["java", "-Xmx400m", "-cp", f"{folder}:{os.path.abspath(os.environ['HADOOP_JARS'])}/*"]
    name_node, data_node = (f"org.apache.hadoop.hdfs.server.{name.lower()}.{name}" for name in ("NameNode", "DataNode"))
    subprocess.run([*java, name_node, "-format", "-nonInteractive"], check=True, timeout=120)
    with ExitStack() as stack:
        log, servers = stack.enter_context(open(folder / "log", "ab")), []
        for server in name_node, data_node:
            servers.append(stack.enter_context(subprocess.Popen([*java, server], stdout=log, stderr=log)))
            stack.callback(servers[-1].kill)

        def is_ready():
            text = (folder / "log").read_text()
            assert all(server.poll() is None for server in servers), text
            return "Successfully sent block report" in text

        wait_for(is_ready, 120)
        sockets = [it for server in servers for it in psutil.Process(server.pid).net_connections("tcp")]
        assert {it.laddr.ip.removeprefix("::ffff:") for it in sockets} == {"127.0.0.1"}
        yield url


@pytest.fixture
def root(cluster, tmp_path):
    return f"{cluster}/{tmp_path.name}"


@pytest.fixture
def client(cluster):
    return fsspec.core.url_to_fs(cluster)[0]


def names_in(client, folder):
    return sorted(os.path.basename(path) for path in client.ls(folder, detail=False))


@pytest.mark.parametrize("extension", ["csv", "csv.gz", "jsonl", "parquet", "arrow", "h5", "npy"])
def test_a_file_of_several_blocks_is_written_and_shared_out(files, root, client, extension):
    for rows in ROWS[:1], ROWS:
        path = files.write(f"{root}/a.{extension}", rows)
    assert names_in(client, root) == [f"a.{extension}"] and client.size(path) > 2 * BLOCK_BYTES
    shares = [files.rows_of(reader.generate()) for reader in files.readers(path, 3)]
    assert [{"a": row["a"], "b": row["b"]} for share in shares for row in share] == ROWS
    assert all(shares) == (extension != "csv.gz")


def test_folders_globs_and_partitions(files, root, client):
    rows = [{"a": 1, "b": "x y?"}, {"a": 2, "b": None}]
    for written in ROWS[:2], rows:
        files.write(f"{root}/t", written, use="parquet", partition_by="b")
    client.pipe_file(f"{root}/t/_SUCCESS", b"")
    for path in f"{root}/t", f"{root}/t/", f"{root}/t/*/*.parquet":
        assert files.read(path, 2, use=format_of(path)) == rows[::-1]
    assert len(client.find(f"{root}/t")) == 3
    client.pipe_file(f"{root}/t/b=1/000000_0", b"theirs")
    with pytest.raises(InputError, match="000000_0: this file is not from an earlier run"):
        files.write(f"{root}/t", rows, use="parquet", partition_by="b")


def test_a_live_output_sets_the_earlier_one_aside(files, root, client):
    for line in "old", "new":
        files.write(f"{root}/{{part}}.txt", [line])
    assert files.read(root, use="lines") == ["new"]
    assert [client.cat_file(path) for path in client.find(f"{root}/.earlier")] == [b"old\n"]


def test_faults_are_named(files, root, client):
    with pytest.raises(InputError, match=r"no.txt: no such file"):
        files.readers(f"{root}/no.txt")
    with pytest.raises(InputError, match=r"a#1.txt: .*rename the file"):
        files.write(f"{root}/a#1.txt", ["a"])
    client.pipe_file(f"{root}/a.txt", b"old\n")
    (reader,) = files.readers(f"{root}/a.txt")
    client.pipe_file(f"{root}/a.txt", b"new\n")
    with pytest.raises(InputError, match=r"a.txt: it changed"):
        list(reader.generate())


def test_a_stopped_job_resumes(job, root, client):
    client.pipe_file(f"{root}/in.csv", b"a\n" + b"".join(b"%d\n" % number for number in range(6000)))
    job.write(
        "job.py",
        f"""
        import os, time
        import hws

        def slowly(batch):
            with open("seen", "a") as seen:
                print(len(batch), file=seen)
            time.sleep(0 if os.path.exists("hurry") else 0.5)
            return batch

        topology = hws.Topology("copy")
        topology.read("{root}/in.csv", batch_rows=20).map_batches(slowly).write("{root}/out.parquet")
        """,
    )
    seen, words = Path(job.folder, "seen"), ("job.py", "--checkpoint", "saved")
    process = job.start(*words, ranks=2)
    wait_for(lambda: seen.exists() and len(job.lines("seen")) > 3)
    ranks_of(process)[0].send_signal(signal.SIGTERM)
    assert wait(process).returncode and names_in(client, root) == ["in.csv"]
    job.write("hurry", "")
    job.run(*words, ranks=2)
    assert sum(map(int, job.lines("seen"))) == 6000
    written = pq.read_table(pa.BufferReader(client.cat_file(f"{root}/out.parquet")))
    assert sorted(written["a"].to_pylist()) == list(range(6000))
