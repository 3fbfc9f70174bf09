"""Against real servers on loopback: moto for S3, and Flask's for HTTP."""

import os
import threading
from pathlib import Path

import flask
import pytest
import s3fs
import werkzeug
from moto.server import DomainDispatcherApplication, ThreadedMotoServer, create_backend_app
from werkzeug.serving import make_server

import hws
from hws import InputError
from hws.io.formats import format_of
from hws.testing import run_topology

EXTENSIONS = ["csv", "csv.gz", "jsonl", "parquet", "h5", "npy"]
ROWS = [{"a": n, "b": f"s{n}"} for n in range(300)]


def pairs(rows):
    return [(row["a"], row["b"]) for row in rows]


@pytest.fixture(scope="module")
def storage():
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    options = {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("no_proxy", "127.0.0.1")
        s3fs.S3FileSystem(**options).mkdir("bucket")
        yield options
    server.stop()


@pytest.fixture
def site(tmp_path):
    """Serves the test's folder, under /ranges/ in parts and under /whole/ only from the start."""
    app = flask.Flask("site")

    @app.route("/<mode>/<name>")
    def serve(mode, name):
        return flask.send_from_directory(tmp_path, name, conditional=mode == "ranges")

    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_s3_is_written_and_read(files, storage, extension):
    folder = f"s3://bucket/{extension}"
    files.write(f"{folder}/1.{extension}", ROWS[:200], storage=storage)
    files.write(f"{folder}/2.{extension}", ROWS[200:], storage=storage)
    files.write(f"{folder}/.hidden.{extension}", ROWS, storage=storage)
    name = format_of(f"{folder}/", storage)
    for path in (folder, f"{folder}/*.{extension}"):
        assert pairs(files.read(path, 3, use=name, storage=storage)) == pairs(ROWS)


def test_an_s3_folder_needs_no_slash_and_is_read_as_a_local_one(files, storage):
    bucket = s3fs.S3FileSystem(**storage)
    for name in ("table", "table/_SUCCESS", "table/sub_$folder$"):
        bucket.pipe(f"bucket/{name}", b"")
    bucket.pipe("bucket/table/_temporary/0/part.2.csv", b"n\n2\n")
    for number in (1, 2, 10):
        bucket.pipe(f"bucket/table/part.{number}.csv", b"n\n%d\n" % number)
    for path in ("s3://bucket/table", "s3://bucket/table/", "s3://bucket/table/**/*.csv"):
        assert format_of(path, storage) == "csv"
        assert files.read(path, 2, use="csv", storage=storage) == [{"n": 1}, {"n": 2}, {"n": 10}]


@pytest.mark.parametrize("path", ["s3://bucket/changing/a.txt", "s3://bucket/changing"])
def test_an_s3_object_that_changes_while_it_is_read_is_named(files, storage, path):
    other_client = s3fs.S3FileSystem(**storage, skip_instance_cache=True)
    other_client.pipe("bucket/changing/a.txt", b"old\n")
    (part,) = files.readers(path, use="lines", storage=storage)
    other_client.pipe("bucket/changing/a.txt", b"new\n")
    with pytest.raises(InputError, match=r"changing/a.txt: it changed"):
        list(part.generate())


def test_s3_output_appears_only_at_commit(files, storage):
    for number in range(2):
        files.write(f"s3://bucket/parts/{number}.txt", ["old"], storage=storage)
    writer = files.writer("s3://bucket/parts/{instance}.txt", storage=storage)
    writer.start()
    writer.send("new")
    writer.finish()
    staged = writer.writer.output._staged
    assert files.read("s3://bucket/parts/*.txt", storage=storage) == ["old", "old"]
    writer.commit()
    assert files.read("s3://bucket/parts/*.txt", storage=storage) == ["new"]
    assert not os.path.exists(staged)


@pytest.fixture
def restricted(storage):
    """The same bucket, for a user with rights to team/, and to the objects of drop/ but not to their list."""
    store = DomainDispatcherApplication(create_backend_app)
    refusal = werkzeug.Response("<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>", 403)

    @werkzeug.Request.application
    def serve(request):
        key, prefix = request.path.removeprefix("/bucket/"), request.args.get("prefix", "")
        return store if key.startswith(("team/", "drop/")) or prefix.startswith("team/") else refusal

    server = make_server("127.0.0.1", 0, serve, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield {**storage, "endpoint_url": f"http://127.0.0.1:{server.port}"}
    server.shutdown()


def test_rights_to_a_prefix_of_a_bucket_are_enough(files, storage, restricted):
    for name in ("a.csv", "b{instance}.csv", "c{part}.csv"):
        files.write(f"s3://bucket/team/{name}", ROWS[:1], storage=restricted)
    for path in ("s3://bucket/team", "s3://bucket/team/", "s3://bucket/team/*.csv"):
        assert files.read(path, use=format_of(path, restricted), storage=restricted) == ROWS[:1] * 3
    for path in ("s3://bucket/team/table", "s3://bucket/drop/a.parquet"):
        for rows in ROWS[:2], ROWS[2:4]:
            files.write(path, rows, use="parquet", partition_by="b" if "team" in path else None, storage=restricted)
            assert files.read(path, use="parquet", storage=restricted) == rows
    assert s3fs.S3FileSystem(**storage).ls("bucket/drop", refresh=True) == ["bucket/drop/a.parquet"]
    with pytest.raises(InputError, match=r"theirs/a.csv: Access Denied"):
        files.writer("s3://bucket/theirs/a.csv", storage=restricted).files()
    with pytest.raises(InputError, match=r"theirs/a.csv: (Access Denied|Forbidden)"):
        files.readers("s3://bucket/theirs/a.csv", storage=restricted)
    with pytest.raises(InputError, match=r"team/a.csv: this file is not from an earlier run"):
        files.writer("s3://bucket/team", use="csv", partition_by="b", storage=restricted).files()


def test_what_s3_lacks_is_refused_before_any_work(files, storage):
    with pytest.raises(InputError, match=r"s3://bucket/no.txt: no such file"):
        files.readers("s3://bucket/no.txt", storage=storage)
    with pytest.raises(InputError, match="no file matches"):
        files.readers("s3://bucket/no*.txt", storage=storage)
    with pytest.raises(InputError, match='cannot find the bucket "nobucket"'):
        files.writer("s3://nobucket/a.txt", storage=storage).files()


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("mode", ["ranges", "whole"])
def test_http_is_read_with_or_without_ranges(files, site, mode, extension):
    files.write(f"a.{extension}", ROWS)
    readers = files.readers(f"{site}/{mode}/a.{extension}?token=x", 3)
    shares = [files.rows_of(reader.generate()) for reader in readers]
    assert [pair for share in shares for pair in pairs(share)] == pairs(ROWS)
    assert all(shares) == (mode == "ranges" and extension != "csv.gz")


def test_http_failures_name_the_address_but_not_its_secret(files, site):
    Path("bad.txt").write_bytes(b"\xff\xff")
    for name, cause in [("no.txt", "404"), ("bad.txt", "offset 0")]:
        with pytest.raises(InputError, match=f"{name}.*{cause}") as caught:
            files.read(f"{site}/ranges/{name}?token=secret")
        assert "secret" not in str(caught.value)
    with pytest.raises(InputError, match="not written"):
        files.writer(f"{site}/ranges/a.txt").files()


def test_an_unknown_scheme_is_named(files):
    with pytest.raises(InputError, match=r"nope://a.txt: .*nope"):
        files.readers("nope://a.txt")


@pytest.mark.parametrize("name", ["out.txt", "out.csv"])
def test_a_writer_s_notice_hides_the_password_in_its_url(files, capsys, name):
    writer = files.writer(f"memory://ana:opensesame@bucket/{name}")
    writer.start()
    writer.send({"text": "=cmd()"})
    writer.finish()
    writer.discard()
    notice = capsys.readouterr().err
    assert name in notice and "opensesame" not in notice


@pytest.mark.filterwarnings("ignore:.*[Cc]onsolidated metadata")
def test_a_zarr_store_in_a_bucket_is_written_replaced_and_tiled(files, storage):
    xr = pytest.importorskip("xarray")

    def write(url, dataset):
        topology = hws.Topology("upload")
        topology.items([dataset]).write(url, storage=storage, chunks={"x": 2})
        run_topology(topology, ranks=2)

    first, second = (xr.Dataset({name: ("x", [1.0, 2.0, 3.0])}, {"x": [7, 8, 9]}) for name in ("old", "new"))
    for dataset in first, second:
        write("s3://bucket/grids/a.zarr", dataset)
    system = s3fs.S3FileSystem(**storage)
    assert not [name for name in system.find("bucket/grids") if "old" in name]
    xr.testing.assert_identical(
        xr.concat(files.read("s3://bucket/grids/a.zarr", 2, storage=storage, tiles={"x": 2}), "x"), second
    )
    system.pipe_file("bucket/notes.zarr/chapter.tex", b"mine")
    with pytest.raises(hws.TopologyError, match="no Zarr store, so it is not replaced"):
        write("s3://bucket/notes.zarr", first)
