import resource
import signal

import numpy as np
import pyarrow as pa
import pytest

from hws.errors import InputError
from hws.support.spill import SpillFile


def test_blocks_and_values_come_back_in_any_order(tmp_path):
    spill, batch = SpillFile(str(tmp_path)), pa.record_batch({"n": np.arange(50_000)})
    first, table = spill.append(b"ab", memoryview(b"cd")), spill.append_value(batch)
    assert spill.read(first) == (b"abcd", table)
    empty, last = spill.append(), spill.append_value({"a": 1})
    assert spill.read_value(last) == {"a": 1}
    assert spill.read_value(table) == batch
    assert spill.read(empty) == (b"", last)
    assert not list(tmp_path.iterdir())
    spill.clear()
    assert spill.append(b"again") == 0
    assert spill.read(0) == (b"again", spill.size)
    spill.close()


@pytest.mark.parametrize("method", ["append", "append_value"])
def test_a_failed_write_names_the_folder_and_the_remedy(tmp_path, monkeypatch, method):
    monkeypatch.setenv("SLURM_TMPDIR", str(tmp_path))
    spill, limits = SpillFile(), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    with pytest.raises(InputError, match=f"cannot spill to {tmp_path}: .*; set SLURM_TMPDIR to a larger disk"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            getattr(spill, method)(bytes(200))
        finally:
            spill.close()
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
