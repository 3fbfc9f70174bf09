"""A real Slurm, several hosts, and full disks. These need root: `make test-cluster`."""

import re
import shlex
import textwrap
from collections import Counter
from pathlib import Path

import pytest
from launching import EXAMPLES, ROOT, command, is_mpich, start, wait
from snippets import run_page

pytestmark = pytest.mark.cluster

HERE = Path(__file__).parent
# The simulated nodes share two cores, and Open MPI must follow Slurm's placement there.
ON_SLURM = {"PRTE_MCA_rmaps_default_mapping_policy": None, "PRTE_MCA_hwloc_default_binding_policy": "none"}
PLUGIN = "pmi2" if is_mpich() else "pmix"

FILTERS = """
import os, socket, time
import numpy as np
import hws

class Slow(hws.Filter):
    def process(self, port, line):
        time.sleep(0.001 if os.environ.get("SLURM_RESTART_COUNT") else 0.05)
        open("running", "w").close()
        self.send((line, socket.gethostname()))

class Arrays(hws.Filter):
    def __init__(self, count):
        self.count = count
    def generate(self):
        for number in range(self.count):
            yield np.full(50_000, number)

class Sum(hws.Filter):
    total = 0
    def process(self, port, array):
        self.total += int(array[-1])
        open("running", "w").close()
    def finish(self):
        self.send(self.total)

class Hoard(hws.Filter):
    resume = "attributes"
    kept = b""
    def generate(self):
        while len(self.kept) < 6_000_000:
            self.kept += bytes(100_000)
            time.sleep(0.02)
            yield len(self.kept)
"""
SLOW = """
params = { output = "out.txt" }
filters.slow = { use = "filters.py:Slow", instances = "all" }
streams = [{ read = "in.txt", to = "slow" }, { from = "slow", write = "${output}" }]
"""
ARRAYS = """
params = { count = 20, transport = "auto" }
filters.arrays = { use = "filters.py:Arrays", instances = "all", params = { count = "${count}" } }
filters.sum = { use = "filters.py:Sum", instances = "all" }
streams = [
  { from = "arrays", to = "sum", route = "broadcast", transport = "${transport}" },
  { from = "sum", write = "out.txt" },
]
"""


@pytest.fixture(autouse=True)
def files(job):
    for name, text in {"filters.py": FILTERS, "slow.toml": SLOW, "arrays.toml": ARRAYS}.items():
        job.write(name, text)


def shell(job, prefix, script, env=None):
    return wait(start([*prefix, "bash", "-euc", textwrap.dedent(script)], job.folder, env), 200)


def on_slurm(job, script):
    done = shell(job, ["bash", HERE / "slurm.sh"], script, {**ON_SLURM, "SLURM_MPI_TYPE": PLUGIN})
    logs = "".join(path.read_text() for path in job.folder.glob("slurm-*.out"))
    assert done.returncode == 0, done.stderr + logs
    return done.stdout + done.stderr + logs


def on_hosts(job, *arguments, env=None, **params):
    return wait(start(["bash", HERE / "hosts.sh", "2", *command(*arguments, **params)], job.folder, env), 60)


def with_small(job, folder, size, script):
    mount = f"mkdir -p {folder}; mount -t tmpfs -o size={size} small {folder}\n"
    return shell(job, ["unshare", "--mount"], mount + textwrap.dedent(script))


@pytest.mark.parametrize("launcher", ["mpiexec", "srun"])
def test_a_job_is_warned_requeues_itself_and_finishes(job, launcher):
    lines = [f"line {number}" for number in range(6000)]
    job.write("in.txt", "\n".join(lines))
    output, name = 'it\'s $(a) "name".txt', 'a "b" #c \\d'
    options = ["--nodes=3", "--ranks-per-node=2", f"--launcher={launcher}", f"--job-name={name}"]
    job.write("job.sh", job.run("slurm", "slow.toml", *options, output=output).stdout)
    said = on_slurm(
        job,
        """
        id=$(sbatch --parsable job.sh)
        state() { scontrol show job "$id" | grep -q "$1"; }
        until [ -e running ] || state JobState=FAILED; do sleep 0.1; done
        squeue --noheader --format=%j
        scancel --batch --signal=USR1 "$id"
        until state Restarts=1 && state JobState=PENDING || state JobState=FAILED; do sleep 0.2; done
        sleep 2  # A node refuses a job that comes back within the second in which it was ended.
        scontrol update job="$id" StartTime=now
        until state 'JobState=\\(COMPLETED\\|FAILED\\)'; do sleep 0.2; done
        state JobState=COMPLETED
        """,
    )
    assert name in said and "stopped with a checkpoint" in said and "resumed and done" in said
    written = [line.split("\t") for line in job.lines(output)]
    assert sorted(line for line, _ in written) == sorted(lines)
    assert {host for _, host in written} == {"n1", "n2", "n3"}


def test_a_workflow_of_job_steps_goes_on_after_a_requeue_and_is_never_stale(job):
    job.write(
        "sim.sh",
        """
        [ "${PMI_RANK:-${PMIX_RANK:-$SLURM_PROCID}}" = 0 ] || exit 0
        echo "$1" >>"$SLURM_SUBMIT_DIR/calls"
        (echo x; cat "$SLURM_SUBMIT_DIR"/me?h) >output.csv
        [ "$(cat "$SLURM_SUBMIT_DIR/calls")" = srun ] || exit 0
        scancel --batch --signal=USR1 "$SLURM_JOB_ID"; sleep 2
        """,
    )
    job.write(
        "w.py",
        """
        from hws.workflow import Program, Workflow
        workflow = Workflow("w")
        launchers = workflow.sweep("s", launcher=["srun", "mpiexec"])
        launchers.map(Program(["{launcher}", "-n", "2", "sh", "sim.sh", "{launcher}"])).save("out.csv")
        """,
    )
    on_slurm(
        job,
        """
        submit() { sbatch -N2 -n2 --requeue "$@" --wrap 'exec python -m hws w.py --checkpoint kept --requeue'; }
        state() { scontrol show job "$id" | grep -q "$1"; }
        echo 1 >mesh
        id=$(submit --parsable)
        until state Restarts=1 && state JobState=PENDING || state JobState=COMPLETED || state =FAILED; do
            sleep 0.2
        done
        sleep 2  # A node refuses a job that comes back within the second in which it was ended.
        scontrol update job="$id" StartTime=now
        until state 'JobState=\\(COMPLETED\\|FAILED\\)'; do sleep 0.2; done
        state Restarts=1
        mv out.csv first.csv
        echo 22 >mesh
        submit --wait
        """,
    )
    assert job.lines("calls") == ["srun", "mpiexec"] * 2
    assert (job.lines("first.csv"), job.lines("out.csv")) == (["x", "1", "1"], ["x", "22", "22"])


def test_the_manuals_guide(job):
    assert run_page(job, "docs/guides/slurm.md", ["bash", HERE / "slurm.sh"], ON_SLURM)


def test_the_ready_scripts_and_a_wrong_launcher(job):
    text = (EXAMPLES / "wordcount/filters.py").read_text()
    job.write("in.txt", text)
    job.write("sweep.tsv", "input=in.txt\toutput=array 1.tsv\r\ninput=in.txt\toutput=array 2.tsv\r\n")
    topology, scripts = shlex.quote(f"{EXAMPLES}/wordcount/by_record.toml"), shlex.quote(f"{ROOT}/slurm")
    said = on_slurm(
        job,
        f"""
        for launcher in mpiexec srun; do
            sbatch --wait -N3 --ntasks-per-node=1 {scripts}/$launcher.sbatch {topology} \\
                --set input=in.txt --set output=$launcher.tsv &
        done
        sbatch --wait --ntasks-per-node=2 --array=1-2 {scripts}/array.sbatch {topology} sweep.tsv
        wait
        srun -N3 --mpi={PLUGIN} python -m hws doctor
        srun -n3 --mpi=none python -m hws {topology} --set output=wrong.tsv || echo "status $?"
        """,
    )
    expected = sorted(f"{word}\t{count}" for word, count in Counter(text.split()).items())
    for name in ("mpiexec", "srun", "array 1", "array 2"):
        assert sorted(job.lines(f"{name}.tsv")) == expected
    assert "3 ranks are joined" in said and "n3: 1 rank on" in said
    assert said.count("does not match the MPI library") == 1 and "status 2" in said
    assert not (job.folder / "wrong.tsv").exists()


@pytest.mark.parametrize(
    ("transport", "limits", "frames"),
    [
        ("auto", [], {"queue": 120, "shm": 120, "mpi": 480}),
        ("auto", ["--limit=wide_instances=2", "--limit=bundle_bytes=1000000"], {"queue": 120, "shm": 120, "mpi": 480}),
        ("tcp", [], {"tcp": 720}),
    ],
    ids=["auto", "routed by node", "tcp"],
)
def test_shared_memory_within_a_host_and_mpi_across(job, transport, limits, frames):
    done = on_hosts(job, "arrays.toml", *limits, transport=transport)
    assert done.returncode == 0, done.stderr
    assert job.lines("out.txt") == [str(6 * sum(range(20)))] * 6
    assert job.counters()["streams"]["arrays.out -> sum.in"]["transports"] == frames
    assert [rank["host"] for rank in job.counters()["ranks"]] == ["h1", "h1", "h2", "h2", "h3", "h3"]
    # Four other ranks send 20 arrays of 400 kB to each of the two on h2.
    assert 1 <= int(job.lines("h2-received-bytes")[0]) / (4 * 20 * 400_000 * 2) < 1.15


def test_each_host_reads_its_own_file(job):
    for host in ("h1", "h2", "h3"):
        job.write(f"{host}.txt", f"{host}\n" * 4)
    job.write("slow.toml", SLOW.replace('"in.txt"', '{ path = "{node}.txt", per_node = true }'))
    assert on_hosts(job, "slow.toml").returncode == 0
    assert Counter(job.lines("out.txt")) == {f"{host}\t{host}": 4 for host in ("h1", "h2", "h3")}


def test_a_cut_network_ends_the_job(job):
    # Open MPI's launcher ends the ranks, and then goes on waiting for its daemon beyond the cut.
    env = {"CUT_WHEN": "running", "PATIENCE": "50" if is_mpich() else "20"}
    done = on_hosts(job, "arrays.toml", "--limit=silence_seconds=5", count=10**9, env=env)
    assert done.returncode != 137 or not is_mpich()
    assert done.returncode and "the network is cut, or a node is down: h3 has not answered h1" in done.stderr
    assert not (job.folder / "out.txt").exists()


@pytest.mark.parametrize(("size", "ranks"), [("64m", 24), ("16m", 4), ("1m", 4)])
def test_a_small_dev_shm_does_not_crash_a_job(job, size, ranks):
    done = with_small(job, "/dev/shm", size, shlex.join(command("arrays.toml", ranks=ranks, count=5)) + "; ls /dev/shm")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert job.lines("out.txt") == [str(ranks * sum(range(5)))] * ranks


def test_a_full_disk_leaves_a_checkpoint_that_opens(job):
    job.write("hoard.toml", 'filters.hoard.use = "filters.py:Hoard"\nstreams = [{ from = "hoard", write = "out.txt" }]')
    run = shlex.join(command("hoard.toml", "--checkpoint=small/saved", "--checkpoint-every=0.1", ranks=2))
    done = with_small(job, "small", "5m", f"{run} || echo status $?; mount -o remount,size=50m small; {run}")
    assert done.stdout == "status 1\n" and "cannot be written: No space left on device" in done.stderr
    assert job.lines("out.txt") == [str(size) for size in range(100_000, 6_000_001, 100_000)]
    assert job.counters()["resumed"]


def test_a_full_disk_under_the_output_or_the_spill_is_named(job):
    job.write("in.txt", "a line of text\n" * 200_000)
    job.write("copy.toml", 'streams = [{ read = "in.txt", write = "small/out.txt" }]')
    held = '{ from = "arrays", to = "sum.first" }, { from = "arrays", to = "sum", after = "first" }'
    job.write("held.toml", ARRAYS.partition("streams")[0].replace('"all"', "1") + f"streams = [{held}]")
    runs = (
        shlex.join(command(file, ranks=2, **params))
        for file, params in (("copy.toml", {}), ("held.toml", {"count": 99}))
    )
    done = with_small(
        job, "small", "1m", "".join(f"SLURM_TMPDIR=small {run} || echo status $?\n" for run in runs) + "ls -A small"
    )
    assert done.stdout == "status 1\nstatus 1\n"
    assert "small/out.txt: cannot be written: No space left" in done.stderr and "cannot spill to" in done.stderr


def test_a_script_starts_its_ranks_by_srun(job):
    job.write(
        "hosts.py",
        """
        import os, socket
        import hws
        from hws.support import returns

        class Host(hws.Filter):
            def finish(self):
                returns.hand_back((socket.gethostname(), os.environ["SLURM_STEP_NUM_TASKS"]))

        topology = hws.Topology("hosts")
        topology.filter("host", Host, instances="all")
        for ranks in (None, 2):
            print(*(f"{host}/{tasks}" for host, tasks in hws.run(topology, ranks=ranks, quiet=True).returned))
        """,
    )
    said = on_slurm(
        job,
        """
        unset SLURM_MPI_TYPE
        salloc --quiet --nodes=3 --ntasks-per-node=1 sh -c 'python hosts.py && python -m hws -n 3 arrays.toml'
        echo as one task
        srun --quiet --ntasks=1 --cpus-per-task=3 python hosts.py
        """,
    )
    assert "n1/3 n2/3 n3/3\nn1/2 n2/2\nas one task\nn1/3 n1/3 n1/3\nn1/2 n1/2\n" in said
    assert "on 3 ranks" in said and not list(job.folder.glob(".hws-run*"))


POOL = """
import os, signal, socket, subprocess, sys, time
import hws

def jobs():
    return subprocess.check_output(["squeue", "--noheader", "--states=RUNNING,PENDING", "--format=%i"]).split()

def wait_until(is_so):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.1)

class InterruptsOnceQueued:
    flush = sys.stderr.flush
    def write(self, text):
        sys.__stderr__.write(text)
        if "queued and waiting" in text:
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.stderr, own = InterruptsOnceQueued(), jobs()
try:
    hws.pool(slurm={"nodes": 1, "begin": "now+1hour"})
except KeyboardInterrupt:
    sys.stderr = sys.__stderr__
    wait_until(lambda: jobs() == own)

pool = hws.pool(slurm={"nodes": 3, "ntasks-per-node": 1, "time": "10:00"})
hosts = hws.Topology().items(range(3)).map(lambda n: (socket.gethostname(), os.urandom(4))).cache()
first = hosts.collect()
print(pool.ranks, *(host for host, _ in first), len(jobs()) - len(own))
try:
    hosts.map(lambda it: 1 / (it != first[1])).collect()
except hws.JobError:
    print(hosts.collect() == first)
try:
    hosts.map(lambda it: it == first[2] and os.kill(os.getpid(), signal.SIGKILL)).collect()
except hws.JobError:
    print(hosts.count())

from hws.workflow import Workflow
rows = Workflow("where").sweep("runs", n=[1]).map(lambda row: {"jobs": len(jobs()) - len(own)})
print(rows.collect(checkpoint="saved")["jobs"].to_pylist(), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_pool_asks_for_nodes_and_gives_them_back(job):
    job.write("pool.py", POOL)
    said = on_slurm(
        job,
        """
        salloc --quiet --ntasks=1 python pool.py || true  # As a hub starts a notebook.
        timeout 60 sh -c 'while squeue --noheader | grep -q . || ls -A | grep -q hws-run; do sleep 0.1; done'
        """,
    )
    assert "3 n1 n2 n3 1\nTrue\n3\n[1]\n" in said and "queued and waiting" in said and "starts new ranks" in said


LONGEST_VALUE = r"""
import os
from hws.channels.mpi import slurm_pmi

def ask(request):
    os.write(int(os.environ["PMI_FD"]), request.encode() + b"\n")
    return dict(field.split("=") for field in os.read(int(os.environ["PMI_FD"]), 4096).decode().split())

with slurm_pmi.short_values():
    ask("cmd=init pmi_version=1 pmi_subversion=1")
    value, name = "7" * (int(ask("cmd=get_maxes")["vallen_max"]) - 1), ask("cmd=get_my_kvsname")["kvsname"]
    ask(f"cmd=put kvsname={name} key={'k' * 63} value={value}")
ask("cmd=barrier_in")
print(ask(f"cmd=get kvsname={name} key={'k' * 63}")["value"] == value)
ask("cmd=finalize")
"""


def test_srun_takes_the_longest_value_that_mpich_is_allowed(job):
    job.write("longest.py", LONGEST_VALUE)
    assert on_slurm(job, "timeout 30 srun --mpi=pmi2 --ntasks=1 python longest.py") == "True\n"


@pytest.mark.skipif(not is_mpich(), reason="Open MPI speaks PMIx")
def test_mpich_is_told_the_lower_limit(job):
    said = on_slurm(job, "PMI_DEBUG=1 srun --nodes=3 --ntasks=3 python -m hws arrays.toml")
    assert said.count("vallen_max=768") == 3 and job.lines("out.txt") == ["570"] * 3


PROBES = """
import os, signal, time
import hws

class Warned(hws.Filter):
    resume = "attributes"
    def generate(self):
        yield "begun"
        if os.environ["SLURM_ARRAY_TASK_ID"] == "2":
            os.kill(os.getpid(), signal.SIGUSR1)
            while True:
                yield hws.Wait(0.05)

class Held(hws.Filter):
    def __init__(self, name):
        self.name = name
    def generate(self):
        yield self.name
        open(f"{self.name}.running", "w").close()
        while not os.path.exists(f"{self.name}.go"):
            yield hws.Wait(0.05)
"""
HELD = """
params = { name = "" }
filters.held = { use = "probes.py:Held", params = { name = "${name}" } }
streams = [{ from = "held", write = "out/${name}.txt" }]
"""


def test_the_last_task_of_an_array_requeues_only_itself(job):
    job.write("probes.py", PROBES)
    job.write("task.toml", 'filters.w.use = "probes.py:Warned"\nstreams = [{ from = "w", write = "out.txt" }]')
    said = on_slurm(
        job,
        """
        run='exec python -m hws task.toml --requeue --checkpoint saved-$SLURM_ARRAY_TASK_ID'
        id=$(sbatch --parsable --array=1-2%1 --requeue --wrap "$run")
        tasks() { squeue -h --array --states=all --jobs="$id" --Format=ArrayTaskID,State,RestartCnt | tr -s ' '; }
        until tasks | grep -q '^2 PENDING 1\\|FAILED'; do sleep 0.2; done
        tasks
        """,
    )
    assert "1 COMPLETED 0" in said and "2 PENDING 1" in said


def test_steps_inside_a_step_and_commands_typed_at_its_prompt(job):
    job.write("size.py", "from hws.channels.mpi.launcher import open_link\nprint(f'<{open_link().size}>', end='')")
    job.write(
        "flow.py",
        """
        import os
        from hws.workflow import Program, Workflow

        workflow = Workflow("variables")
        program = Program(["sh", "-c", f"env >'{os.getcwd()}/flow.txt'; cp input.csv output.csv"])
        workflow.sweep("numbers", n=[1]).map(program).save("flow.csv")
        """,
    )
    job.write(
        "typed.sh",
        f"""
        python size.py >typed.txt
        python -m hws flow.py
        sbatch --wait --nodes=1 --wrap 'python size.py >submitted.txt'
        srun --overlap --ntasks=2 --mpi={PLUGIN} python size.py >launched.txt </dev/null
        exit
        """,
    )
    on_slurm(
        job,
        f"""
        salloc -Q -N3 srun -N1 -n1 --mpi=pmi2 srun --overlap -N3 -n3 --mpi={PLUGIN} python size.py >nested.txt
        salloc -Q -N3 srun -N1 -n1 --mpi=pmi2 srun --overlap -N3 -n3 --mpi=pmix python size.py &>mixed.txt || true
        in_terminal() {{ python -c 'import pty, sys; pty.spawn(sys.argv[1:])' "$@"; }}
        PROMPT_COMMAND='. typed.sh' in_terminal srun -n2 --pty bash --norc
        in_terminal srun -n2 --pty bash -c 'python size.py >>scripted.txt; true'
        """,
    )
    printed = {path.stem: path.read_text() for path in job.folder.glob("*.txt")}
    assert printed["nested"] == "<3>" * 3
    assert "<1>" not in printed["mixed"] and (
        printed["mixed"].count("<3>") == 3 or "does not match" in printed["mixed"]
    )
    assert (printed["typed"], printed["launched"], printed["scripted"]) == ("<1>", "<2><2>", "<2><2>")
    assert printed["submitted"] == "<1>"
    assert "SLURM_JOB_ID=" in printed["flow"] and not re.search("^(SLURM_STEP|PMI)", printed["flow"], re.MULTILINE)


def test_what_slurm_has_killed_is_swept_and_what_runs_is_not(job):
    job.write("probes.py", PROBES)
    job.write("held.toml", HELD)
    said = on_slurm(
        job,
        """
        begin() {
            sbatch --parsable --requeue --wrap "$2 python -m hws held.toml --set name=$1 --run-dir $1; sleep ${3:-0}"
        }
        # Every process at once, as Slurm does with cgroups, so that none is left to clean up.
        kill_all() {
            pids=$(grep -laz "^HELD=$1$" /proc/[0-9]*/environ 2>/dev/null | cut -d/ -f3)
            kill -STOP $pids && kill -KILL $pids
        }
        begin alive ""
        cancelled=$(begin cancelled 'HELD=cancelled' 100)
        requeued=$(begin requeued 'HELD=requeued' 100)
        step=$(begin step 'srun env HELD=step' 100)
        for name in alive cancelled requeued step; do
            until [ -e $name.running ] && [ -e $name/counters.json ]; do sleep 0.1; done
        done
        for name in cancelled requeued step; do kill_all $name; done
        scancel "$cancelled"
        scontrol requeuehold "$requeued"
        while squeue --noheader --states=COMPLETING | grep -q . || squeue --steps --format=%i | grep -qx "$step.0"; do
            sleep 0.2
        done
        echo "staged $(ls -A out | wc -l)"
        for name in alive cancelled; do echo "$name $(python -m hws ctl $name status | head -n1)"; done
        touch later.go
        python -m hws held.toml --set name=later --quiet
        echo "left" $(LC_ALL=C ls -A out | cut -c1-6)
        touch alive.go
        until [ -e out/alive.txt ]; do sleep 0.1; done
        """,
    )
    assert "staged 4" in said and "left .alive later.\n" in said
    assert "alive held: running" in said and "cancelled held: killed" in said
