"""Arrow files and streams."""

import decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pytest

import hws

TABLE = pa.table(
    {
        "n": pa.array(range(500), pa.int16()),
        "town": pa.array([["a", None, "é"][n % 3] for n in range(500)]).dictionary_encode(),
        "price": [decimal.Decimal(n).scaleb(-2) for n in range(500)],
        "path": [[n, None] for n in range(500)],
    }
)


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize(("batch_rows", "codec"), [(500, None), (33, "zstd")])
def test_instances_share_a_file_evenly(files, new, batch_rows, codec):
    with new("a.ipc", TABLE.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
        writer.write_table(TABLE, batch_rows)
    shares = [files.rows_of(reader.generate()) for reader in files.readers("a.ipc", 4, index="row")]
    assert [row for share in shares for row in share] == [{**row, "row": row["n"]} for row in TABLE.to_pylist()]
    assert min(map(len, shares)) > 100
    assert files.read("a.ipc", columns=["N"], types="string")[-1] == {"N": "499"}


@pytest.mark.parametrize("name", ["a.arrow", "a.feather", "a.arrows"])
def test_what_is_written_is_read_by_arrow_and_widens(files, name):
    chunks = [*TABLE.to_batches(200), [{"n": 2**40}]]
    files.write(name, *chunks, compression="lz4", limits={"group_bytes": 1})
    found = pa.ipc.open_stream(name).read_all() if name.endswith("s") else pa.feather.read_table(name)
    assert (
        found.to_pylist()
        == files.read(name, 3)
        == [*TABLE.to_pylist(), dict.fromkeys(TABLE.column_names) | {"n": 2**40}]
    )


@pytest.mark.parametrize("name", ["a.arrow", "a.arrows"])
def test_a_truncated_file_is_refused(files, name):
    files.write(name, TABLE)
    Path(name).write_bytes(Path(name).read_bytes()[:-1000])
    with pytest.raises(hws.InputError, match=f"{name}: cannot be read as Arrow"):
        files.read(name)
