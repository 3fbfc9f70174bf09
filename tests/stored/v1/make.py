"""Made the archives in jobs/, with the Python of an installation of version 1: `python make.py [JOB ...]`."""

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
import pyarrow.parquet as pq

JOBS = Path(__file__).absolute().parent / "jobs"
#: So long that a test's folder can be padded to the same length.
FOLDER = Path("/tmp/hws-stored-".ljust(200, "x"))
BIN = Path(sys.executable).parent
#: MALLOC_PERTURB_ keeps leftovers of the process out of arrays that are not yet filled.
ENVIRONMENT = {"PATH": f"{BIN}:/usr/bin:/bin", "HWS_STORING": "1", "MALLOC_PERTURB_": "255"}
ROWS, PAD = 3000, "x" * 2000
#: Added to the inodes of watched files, so that their pickles have room for any other inode.
WIDE = 1 << 70
WIDE_INODES = f"""
import sys, hws.cli, hws.channels.endless.watch as watch
watch._stamp = lambda status: watch.Stamp({WIDE} + status.st_ino, status.st_size, status.st_mtime_ns)
sys.exit(hws.cli.main())
"""


def start(name, ranks=None, python=("-m", "hws")):
    for path in Path("in").rglob("*"):
        os.utime(path, (1_700_000_000, 1_700_000_000))
    launcher = ["mpiexec", "-n", str(ranks)] if ranks else []
    words = [f"stored_{name}.py", "--checkpoint=saved", "--run-dir=run"]
    return subprocess.Popen([*launcher, sys.executable, *python, *words], env=ENVIRONMENT, stdin=subprocess.DEVNULL)


def await_file(job, name):
    while not Path(name).exists():
        assert job.poll() is None
        time.sleep(0.05)


def stop_halfway(job, seconds=3):
    await_file(job, "halfway")
    time.sleep(seconds)
    launcher = psutil.Process(job.pid)
    ranks = [it for it in [launcher, *launcher.children(recursive=True)] if it.cmdline()[1:3] == ["-m", "hws"]]
    ranks[0].send_signal(signal.SIGUSR1)
    assert job.wait(120) == 75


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
    assert start("readers").wait(120) == 75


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


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.name.endswith("__pycache__") else member


def make(name):
    FOLDER.mkdir()
    try:
        os.chdir(FOLDER)
        scripts = [shutil.copy(path, path.name) for path in [*JOBS.glob("*.py"), *JOBS.glob("*.toml")]]
        globals()[name]()
        with tarfile.open(JOBS / f"{name}.tar.xz", "w:xz") as archive:
            for entry in sorted(set(os.listdir()) - {*scripts, "halfway", "quarter", "changed", "third-round"}):
                archive.add(entry, filter=without_owner)
    finally:
        shutil.rmtree(FOLDER)


if __name__ == "__main__":
    for name in sys.argv[1:] or [path.stem.removeprefix("stored_") for path in JOBS.glob("stored_*.py")]:
        make(name)
