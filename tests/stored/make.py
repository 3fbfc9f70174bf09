"""Made the archives in v1/jobs and v2/jobs, with the Python of that release: `python make.py VERSION JOB ...`."""

import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import h5py
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq

STORED = Path(__file__).absolute().parent
VERSION = int(sys.argv[1])
#: So long that a test's folder can be padded to the same length.
FOLDER = Path("/tmp/hws-stored-".ljust(200, "x"))
BIN = Path(sys.executable).parent
#: MALLOC_PERTURB_ keeps leftovers of the process out of arrays that are not yet filled.
ENVIRONMENT = {"PATH": f"{BIN}:/usr/bin:/bin", "HWS_STORING": "1", "MALLOC_PERTURB_": "255"}
ROWS, PAD = 3000, "x" * 2000
#: Added to the inodes of watched files, so that their pickles have room for any other inode.
WIDE = 1 << 70
WIDE_INODES = f"""
import sys, hws.cli, {"hws.channels" if VERSION == 1 else "hws.io"}.endless.watch as watch
watch._stamp = lambda status: watch.Stamp({WIDE} + status.st_ino, status.st_size, status.st_mtime_ns)
sys.exit(hws.cli.main())
"""
#: So that a few hundred rows become partial totals, and reach the hash tables of the kernels.
LOW_THRESHOLDS = """
import sys, hws.cli
from hws.filters.tables import base, groups, running_totals, shrink
base._KERNEL_ROWS, base.MOST_RECORDS, shrink.MOST_RECORDS = 100, 64, 64
shrink._LEAST_BYTES, shrink._MOST_BYTES, groups._FIRST_SHRINK_BYTES = 500, 1 << 20, 500
shrink._GOOD_RATIO = 1
can_keep = running_totals.can_keep  # Its kernel failed on other keys, so no checkpoint has those there.
works = lambda keys: all(str(key).startswith(("int", "string")) for key in keys)
running_totals.can_keep = lambda totals, keys, types: works(keys) and can_keep(totals, keys, types)
sys.exit(hws.cli.main())
"""
#: The script of the readers counts in a global, which instances have not shared since version 1. This counts for it.
STOP_READERS = """
import os, signal, sys, time, hws.cli
begun, sleep = set(), time.sleep
def counting_sleep(seconds):
    sleep(seconds)
    if (caller := sys._getframe(1).f_locals).get("found") and len(begun) < 28:
        begun.add((caller["self"].name, caller["self"].instance))
        if len(begun) == 28:
            os.kill(os.getpid(), signal.SIGUSR1)
time.sleep = counting_sleep
sys.exit(hws.cli.main())
"""


def start(name, ranks=None, python=("-m", "hws"), options=()):
    for path in Path("in").rglob("*"):
        os.utime(path, (1_700_000_000, 1_700_000_000))
    launcher = ["mpiexec", "-n", str(ranks)] if ranks else []
    words = [f"stored_{name}.py", "--checkpoint=saved", "--run-dir=run", *options]
    return subprocess.Popen([*launcher, sys.executable, *python, *words], env=ENVIRONMENT, stdin=subprocess.DEVNULL)


def await_file(job, name):
    while not Path(name).exists():
        assert job.poll() is None
        time.sleep(0.05)


def stop(job, status=75):
    launcher = psutil.Process(job.pid)
    python = [it for it in [launcher, *launcher.children(recursive=True)] if it.cmdline()[0] == sys.executable]
    next(it for it in python if it.cmdline()[1].startswith("-")).send_signal(signal.SIGUSR1)
    assert job.wait(300) == status


def stop_halfway(job, seconds=3, status=75):
    await_file(job, "halfway")
    time.sleep(seconds)
    stop(job, status)


def write(name, content):
    path = Path("in", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def filters():
    stop_halfway(start("filters", 2), 5)


def streams():
    stop_halfway(start("streams", 2))


def writers():
    stop_halfway(start("writers", 2), 5)


def kernels():
    rows = np.arange(600)
    for dimensions in (2, 5):
        steps = np.array([7919, 104729, 1299709, 15485863, 32452843])[:dimensions]
        np.save(write(f"train-{dimensions}.npy", ""), np.column_stack([rows[:, None] ** 2 * steps % 1009, rows % 3]))
    stop_halfway(start("kernels"), 20)


def readers():
    numbers = range(ROWS)
    lines = "".join(f"{n} {PAD}\n" for n in numbers)
    write("rows.txt", lines)
    write("rows.txt.gz", gzip.compress(lines.encode()))
    write("utf16.txt", lines.encode("utf-16"))
    write("rows.csv", "n;zip;pad\r\n" + "".join(f'{n};{n % 100:03};"x\n{PAD}"\r\n' for n in numbers))
    with pa.CompressedOutputStream(write("rows.tsv.zst", ""), "zstd") as file:
        file.write(("n\tpad\n" + lines.replace(" ", "\t")).encode())
    write("rows.jsonl", "".join(json.dumps({"n": n, "pad": PAD}) + "\n" for n in numbers))
    table = pa.table({"n": numbers, "pad": [PAD] * ROWS})
    pq.write_table(table, write("rows.parquet", ""), row_group_size=750, use_dictionary=False, compression="none")
    wide = np.zeros((ROWS, 250))
    wide[:, 0] = numbers
    np.save(write("rows.npy", ""), wide)
    write("rows.npy.gz", gzip.compress(Path("in/rows.npy").read_bytes()))
    with h5py.File(write("rows.h5", ""), "w") as file:
        file["n"], file["pad"] = np.arange(ROWS), np.zeros((ROWS, 250))
    for part in range(12):
        own = range(250 * part, 250 * part + 250)
        write(f"parts/part.{part + 1}", "".join(f"{n}\n" for n in own))
        write(f"tables/part-{part + 1}.csv", "n\n" + "".join(f"{n}\n" for n in own))
        pq.write_table(pa.table({"n": own}), write(f"years/year={part + 1}/rows.parquet", ""))
    assert start("readers", python=("-c", STOP_READERS) if VERSION > 1 else ("-m", "hws")).wait(120) == 75


def endless():
    write("feed.log", "".join(f"line {n}\n" for n in range(300)) + "line 3")
    write("table.csv", "Readings\nn;zip;half\n" + "".join(f"{n};{n:04};{n},5\n" for n in range(300)) + "300;03")
    write("values.jsonl", "".join(f'{{"n": {n}}}\n' for n in range(300)) + '{"n": 3')
    write("old.log", "".join(f"old {n}\n" for n in range(200)))
    write("incoming/first.csv", "n\n" + "".join(f"{n}\n" for n in range(100)))
    job = start("endless", python=("-c", WIDE_INODES))
    await_file(job, "out/watch.jsonl")
    time.sleep(3)
    os.rename("in/old.log", "in/old.log.1")
    write("old.log", "".join(f"old {n}\n" for n in range(200, 300)))
    time.sleep(3)
    second = write("second.csv", "n,pad\n" + "".join(f"{n},{PAD}\n" for n in range(100, ROWS)))
    os.utime(second, (1_700_000_001, 1_700_000_001))
    second.rename("in/incoming/second.csv")
    assert job.wait(120) == 75
    inodes = {str(path): WIDE + path.stat().st_ino for path in Path("in/incoming").iterdir()}
    Path("inodes.json").write_text(json.dumps(inodes))


def changed():
    job = start("changed", 2)
    await_file(job, "quarter")
    for words in ("add added.toml", "rescale rescaled 3", "remove removed", "remove brief"):
        subprocess.run([sys.executable, "-m", "hws", "ctl", "run", *words.split()], check=True)
    Path("changed").touch()
    stop_halfway(job)


def workflow():
    write("offset.txt", "1")
    scripts = {
        "area": 'echo "$1" > label.txt; printf "code,area,label\\n%s,%s,label.txt\\n" "$1" $(($2 * $2)) > output.csv',
        "count": 'printf "lines\\n%s\\n" $(wc -l < input.csv) > output.csv',
    }
    for name, script in scripts.items():
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    assert start("workflow", 2).wait(120) == 0


def tables(*options):
    write("partners.csv", "text,partner\n" + "".join(f"k{key},{key}\n" for key in range(6)))
    stop_halfway(start("tables", 2, ("-c", LOW_THRESHOLDS), options), 30)


def spilled():
    tables("--memory=1MB")


def flows():
    import xarray

    numbers = range(600)
    table = pa.table({"n": numbers})
    for name, header, row in [
        ("rows.txt", "", "{}\n"),
        ("rows.csv", "n\n", "{}\n"),
        ("rows.jsonl", "", '{{"n": {}}}\n'),
        ("rows.fastq", "", "@{}\nACGT\n+\nIIII\n"),
        ("rows.fasta", "", ">{}\nACGT\n"),
    ]:
        write(name, header + "".join(map(row.format, numbers)))
    write("rows.json", json.dumps(table.to_pylist()))
    write("partners.csv", "whole,partner\n" + "".join(f"{key},p{key}\n" for key in range(7)))
    pq.write_table(table, "in/rows.parquet", row_group_size=100)
    pyarrow.feather.write_feather(table, "in/rows.arrow", chunksize=100)
    np.savez("in/rows.npz", n=numbers, same=numbers)
    xarray.Dataset({"n": ("time", np.arange(600))}).to_netcdf("in/rows.nc")
    for first in range(0, 600, 10):
        write(f"parts/{first}.txt", "".join(f"{n}\n" for n in range(first, first + 10)))
    Path("begun").mkdir()
    job = start("flows", 2, options=["--limit=frame_bytes=100", "--limit=lane_bytes=200"])
    while len(os.listdir("begun")) < 2 * 19 - 1:  # One instance reads all of the JSON array.
        assert job.poll() is None
        time.sleep(0.05)
    stop(job)


def outputs():
    stop_halfway(start("outputs", 2), 15)


def script():
    stop_halfway(subprocess.Popen([sys.executable, "stored_script.py"], env=ENVIRONMENT), 15, status=1)


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.name.endswith("__pycache__") else member


def make(name):
    FOLDER.mkdir()
    try:
        os.chdir(FOLDER)
        scripts = [
            shutil.copy(path, path.name) for path in [*STORED.glob("*/jobs/*.py"), *STORED.glob("*/jobs/*.toml")]
        ]
        globals()[name]()
        with tarfile.open(STORED / f"v{VERSION}/jobs/{name}.tar.xz", "w:xz") as archive:
            for entry in sorted(
                set(os.listdir()) - {*scripts, "begun", "halfway", "quarter", "changed", "third-round"}
            ):
                archive.add(entry, filter=without_owner)
    finally:
        shutil.rmtree(FOLDER)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        make(name)
