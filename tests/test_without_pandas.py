"""The extra `xarray` brings pandas into the tests' environment. hws neither needs it, nor loads it unasked."""

import subprocess
import sys

from launching import ROOT

WITHOUT_PANDAS = """
import sys

class Absent:
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] in ("pandas", "xarray"):
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Absent())
import pytest
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "tests/test_nanoseconds.py"]))
"""

READING_FASTQ = """
import sys
import hws
from hws.testing import run_topology

open("a.fastq", "w").write("@a\\nAC\\n+\\nII\\n")
job = hws.Topology()
job.read("a.fastq").write("a.fasta")
run_topology(job)
assert not {"pandas", "xarray", "zarr", "netCDF4"} & sys.modules.keys()
"""


def run(code, folder):
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def test_nanoseconds_are_kept_without_it():
    run(WITHOUT_PANDAS, ROOT)


def test_other_formats_do_not_load_it(tmp_path):
    run(READING_FASTQ, tmp_path)
