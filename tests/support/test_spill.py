import resource
import signal

import pytest

from hws.errors import InputError
from hws.support.spill import SpillFile


def test_blocks_come_back_in_any_order(tmp_path):
    spill = SpillFile(str(tmp_path))
    first, empty, last = spill.append(b"ab", memoryview(b"cd")), spill.append(), spill.append(b"last")
    assert spill.read(last) == (b"last", spill.size)
    assert spill.read(first) == (b"abcd", empty)
    assert spill.read(empty) == (b"", last)
    assert not list(tmp_path.iterdir())
    spill.close()


def test_a_failed_write_names_the_folder_and_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_TMPDIR", str(tmp_path))
    spill, limits = SpillFile(), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    with pytest.raises(InputError, match=f"cannot spill to {tmp_path}: .*; set SLURM_TMPDIR to a larger disk"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            spill.append(bytes(200))
        finally:
            spill.close()
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
