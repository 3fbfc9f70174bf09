"""Names this process so that another, on any host, can later tell whether it has ended.

On the same host the kernel knows, and within a Slurm job so does Slurm. Anywhere else, and whenever there is no clear
answer, the process counts as alive: a file's age proves nothing, since a job may be suspended for days.
"""

import functools
import os
import re
import time
import zlib
from contextlib import suppress

from hws.support import processes

#: The host, the process and its start; then Slurm's cluster, job and count of restarts, and the time; then the step.
PATTERN = r"[0-9a-f]{16}-\d+-\d+(?:-[0-9a-f]{8}-\d+-\d+-\d+(?:-\d+)?)?"

_ENDED_STATES = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}
#: How long an answer of Slurm's is used again, and how long one is waited for.
_FRESH_SECONDS, _ANSWER_SECONDS = 5, 10


def own_name() -> str:
    return _name_of(os.getpid())


def has_ended(name: str) -> bool:
    """For a process of this user's, since the kernel and Slurm may hide those of others."""
    host, pid, started, *in_slurm = name.split("-")
    if host == _host() and int(started):
        process = processes.describe(int(pid))
        if process is None:
            return not os.path.exists(f"/proc/{pid}")
        return process.is_zombie or process.started != int(started)
    return bool(in_slurm) and _has_ended_in_slurm(int(time.monotonic() / _FRESH_SECONDS), *in_slurm)


@functools.cache
def _name_of(pid: int) -> str:
    process = processes.describe(pid)
    return "-".join([_host(), str(pid), str(process.started if process else 0), *_place_in_slurm()])


@functools.cache
def _host() -> str:
    """Differs wherever a process id means another process: on another host, after a boot, or in a container."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id", encoding="ascii") as boot:
        if os.readlink("/proc/self") == str(os.getpid()):  # Or else /proc is that of another container.
            return boot.read(8) + _short_digest(os.uname().nodename + boot.read() + os.readlink("/proc/self/ns/pid"))
    return os.urandom(8).hex()


def _short_digest(text: str) -> str:
    return f"{zlib.crc32(os.fsencode(text)):08x}"


def _place_in_slurm() -> list[str]:
    job, cluster = os.environ.get("SLURM_JOB_ID", ""), os.environ.get("SLURM_CLUSTER_NAME")
    restarts = os.environ.get("SLURM_RESTART_COUNT", "0")
    # The shell of salloc has no node's name, and what it starts may outlive the job.
    if not (job.isdecimal() and restarts.isdecimal() and cluster and "SLURMD_NODENAME" in os.environ):
        return []
    # SLURM_STEP_ID will not do, as a batch job inherits it from the step that has submitted it.
    titles = (re.match(rf"slurmstepd: \[{job}\.(\d{{1,9}})\]", process.title()) for process in processes.ancestors())
    step = next(filter(None, titles), None)
    return [_short_digest(cluster), job, restarts, str(int(time.time())), *(step.groups() if step else ())]


@functools.lru_cache(maxsize=64)
def _has_ended_in_slurm(
    _period: int, cluster: str, job: str, restarts: str, alive_at: str, step: str | None = None
) -> bool:
    own_cluster = re.search(r"^ClusterName\s*= (\S+)", _ask("scontrol", "show", "config") or "", re.MULTILINE)
    if not own_cluster or _short_digest(own_cluster[1]) != cluster:
        return False
    listing = ("squeue", "--noheader", "--all", f"--jobs={job}")
    jobs = _ask(*listing, "--states=all", "--Format=JobID:30,State:30,RestartCnt:30,StartTime:30")
    if jobs is None:
        return False
    # The id of an array's last task lists the other tasks too.
    row = next((row for row in map(str.split, jobs.splitlines()) if len(row) == 4 and row[0] == job), None)
    if row is None:
        return not jobs.strip()
    _, state, restarts_now, began = row
    if state == "COMPLETING":
        return False
    # The count alone will not do, as a step that was added to the job from outside is not told it.
    was_requeued = int(restarts_now) > int(restarts) and (not began.isdecimal() or int(began) > int(alive_at))
    if state in _ENDED_STATES or was_requeued:
        return True
    steps = _ask(*listing, "--steps", "--format=%i") if step and state == "RUNNING" else None
    return steps is not None and not any(name.endswith(f".{step}") for name in steps.split())


def _ask(*command: str) -> str | None:
    """None if Slurm gives no answer. Of a job that it has forgotten, the answer is empty."""
    import subprocess

    # These would leave jobs out of a listing, or ask another cluster.
    environment = {
        name: text for name, text in os.environ.items() if not name.startswith(("SQUEUE_", "SLURM_CLUSTERS"))
    }
    environment["SLURM_TIME_FORMAT"] = "%s"
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment,
            timeout=_ANSWER_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    if done.returncode:
        return "" if b"Invalid job id" in done.stderr else None
    return os.fsdecode(done.stdout)
