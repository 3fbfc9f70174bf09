"""Reuse follows what activations really read."""

import shutil
import subprocess
import sys

import h5py
import pytest

from hws.workflow.reuse import tracer

PROBE = "from hws.workflow.reuse.watching import watcher; raise SystemExit(watcher().obstacle)"


@pytest.fixture(scope="module", autouse=True)
def _can_watch():
    if obstacle := subprocess.run([sys.executable, "-c", PROBE], capture_output=True, text=True, timeout=60).stderr:
        assert "Traceback" not in obstacle
        pytest.skip(obstacle)


def values(flow, name):
    return [row["v"] for row in flow.rows(f"{name}.jsonl")]


def ran(flow, **options):
    return {name: count for name, count in flow.resume(**options).items() if count}


def define(flow, body):
    """The body sets `programs`, and each runs on the tuples n=1 and n=2. A name that ends in _forked has a timeout."""
    ending = """
        rows = workflow.sweep("rows", n=[1, 2])
        for name, program in programs.items():
            rows.map(program, name=name, timeout=60 if name.endswith("_forked") else None).save(f"{name}.jsonl")
    """
    flow.define(body + ending)


READERS = """
        import ctypes
        from concurrent.futures import ThreadPoolExecutor
        from hws.workflow.reuse import abilities
        abilities._KEEP_NO_FILES |= {"ctypes"}  # Or one call's read would count for all, and hide a missed one.
        def path_of(row):
            return f"{FOLDER}/run{row['n']}.txt"
        def compiled(row):
            libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(9)
            file = libc.open(path_of(row).encode(), 0)
            libc.read(file, buffer, 8)
            os.close(file)
            return {"v": int(buffer.value)}
        def thread(row):
            with ThreadPoolExecutor() as pool:
                return pool.submit(compiled, row).result()
        programs = {
            "compiled": compiled,
            "compiled_forked": compiled,
            "thread": thread,
            "child": lambda row: {"v": int(subprocess.check_output(["cat", path_of(row)]))},
            "word": Program(["sh", "-c", '(echo v; cat "$0") > output.csv', FOLDER + "/run{n}.txt"]),
            "script": Program([sys.executable, "-S", "read.py", FOLDER + "/run", "{n}"]),
        }
"""


@pytest.mark.parametrize("is_ancestor_only", [False, True])
def test_a_file_counts_whoever_opens_it(flow, tmp_path_factory, is_ancestor_only):
    folder = tmp_path_factory.mktemp("elsewhere") if is_ancestor_only else flow.folder
    flow.write("tools.py", "def read(start, n): return open(f'{start}{n}.txt').read()")
    flow.write("read.py", "import sys, tools\nopen('output.csv', 'w').write('v\\n' + tools.read(*sys.argv[1:]))")
    prelude = f"\n        FOLDER = {str(folder)!r}"
    if is_ancestor_only:  # As under Yama, where the tracer may not read the memory of the rank's children.
        script = flow.write(
            "refused.py",
            f"import runpy\nfound = runpy.run_path({tracer.__file__!r})\n"
            "def refuse(*_): raise PermissionError\nfound['MemoryReader'].read = refuse\nfound['main']()",
        )
        prelude += f"\n        from hws.workflow.reuse import watching; watching.TRACER_SCRIPT = {str(script)!r}"
    define(flow, prelude + READERS)
    for n in (1, 2):
        (folder / f"run{n}.txt").write_text(f"{n}0")
    names = ran(flow)
    (folder / "run1.txt").write_text("11")
    (folder / "run2.txt").touch()
    flow.write("unrelated.txt", "")
    assert ran(flow) == dict.fromkeys(names, 1)
    assert [values(flow, name) for name in names] == [[11, 20]] * 6


def test_tests_sizes_listings_and_variables_count_and_outputs_do_not(flow, monkeypatch):
    define(
        flow,
        """
        def shell(code):
            return Program(["sh", "-c", f'cd "$0"; (echo v; {code}) > "$OLDPWD/output.csv"', os.getcwd(), "{n}"])
        programs = {
            "tested": lambda row: {"v": os.path.exists(f"flag{row['n']}")},
            "sized": lambda row: {"v": os.path.getsize(f"{row['n']}.dat")},
            "listed": lambda row: {"v": sum(name.endswith(".dat") for name in os.listdir())},
            "variable": lambda row: {"v": os.environ.get("FACTOR")},
            "job": lambda row: {"v": os.environ["SLURM_JOB_ID"]},
            "plain": lambda row: {"v": row["n"]},
            "sh_tested": shell("[ -e flag$1 ] && echo true || echo false"),
            "sh_listed": shell("set -- *.dat; echo $#"),
            "sh_variable": shell("printenv FACTOR || echo 0"),
        }""",
    )
    for name in ("1.dat", "2.dat", "flag1"):
        flow.write(name, "")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    flow.run("workflow.py", "--checkpoint", "store", "--run-dir", "first", ranks=2)
    for name in ("SLURM_JOB_ID", "TERM", "SSH_TTY"):
        monkeypatch.setenv(name, "2")
    flow.write("slurm-2.out", "")
    assert ran(flow) == {"job": 2}
    (flow.folder / "flag1").rename(flow.folder / "flag2")
    (flow.folder / "2.dat").write_text("abc")
    flow.write("3.dat", "")
    assert ran(flow) == {"tested": 2, "sized": 1, "listed": 2, "sh_tested": 2, "sh_listed": 2}
    assert values(flow, "tested") == values(flow, "sh_tested") == [False, True]
    assert values(flow, "listed") == values(flow, "sh_listed") == [3, 3]
    assert values(flow, "sized") == [0, 3]
    monkeypatch.setenv("FACTOR", "7")
    assert "plain" not in ran(flow)
    assert values(flow, "variable") == ["7", "7"] and values(flow, "sh_variable") == [7, 7]


#: Each gives the size of the file $f, after a use that might be taken for making an output.
MEASURES = {
    "touched": "touch $f; wc -c <$f",
    "appended": ": >>$f; wc -c <$f",
    "measured": "touch $f; stat -c %s $f",
    "updated": "wc -c <>$f",
    "default": "[ -e $f ] || : >$f; wc -c <$f",
    "exclusive": "dd if=/dev/null of=$f conv=excl; wc -c <$f",
    "in_new_folder": "cat $f | wc -c",
}


@pytest.mark.parametrize("is_there_first", [False, True])
def test_a_file_that_a_call_makes_sure_of_is_still_an_input(flow, is_there_first):
    flow.define(f"""
        rows = workflow.sweep("rows", n=[1])
        for name, code in {MEASURES}.items():
            script = f'mkdir -p "$0"ta; f="$0"ta/list; echo >>"$0".log; (echo v; {{code}}) >output.csv'
            rows.map(Program(["sh", "-c", script, f"{{os.getcwd()}}/{{name}}-da"]), name=name).save(f"{{name}}.jsonl")
    """)
    for name in MEASURES if is_there_first else ():
        flow.write(f"{name}-data/list", "")
    flow.resume()
    for name in MEASURES:
        flow.write(f"{name}-da.log", "a log is no input")
    assert ran(flow) == {}
    for name in MEASURES:
        (flow.folder / f"{name}-data/list").write_text("abc")
    flow.resume()
    assert {name: values(flow, name) for name in MEASURES} == {name: [3] for name in MEASURES}


def test_a_file_that_is_moved_and_then_read_is_an_input(flow):
    define(
        flow,
        """
        def take(row):
            return {"v": int(Path(f"new{row['n']}").rename(f"taken{row['n']}").read_text())}
        programs = {"take": take}""",
    )
    flow.write("new1", "1"), flow.write("new2", "2")
    flow.resume()
    flow.write("new2", "5")
    assert ran(flow) == {"take": 1}
    assert values(flow, "take") == [1, 5]


LAUNCHING = """
        os.environ["PATH"] = os.path.abspath("bin") + ":" + os.environ["PATH"]
        programs = {
            "first_word": Program(["srun", "sim"]),
            "in_script": Program(["sh", "-c", "ssh node sim"]),
            "by_link": Program(["start"]),
            "local": Program(["true"]),
            "function": lambda row: {"v": subprocess.call(["ssh"])},
        }"""
#: hws 0.2 knew no launchers and no submissions.
AS_VERSION_2 = """
        from hws.workflow.reuse import cache, needs, watching
        def reads(self, activation):
            return needs.Reads(watching.watcher().end(), self.path_kinds, activation.known_folder, self.covered)
        def keep(self, activation, keep=cache.ResultCache.keep):
            del self.entry[1][needs.SUBMISSION, ""]
            keep(self, activation)
        cache.ResultCache._reads, cache.ResultCache.keep = reads, keep"""


@pytest.mark.parametrize("first_prelude", ["", AS_VERSION_2], ids=["today", "0.2"])
def test_a_call_that_runs_a_launcher_is_not_reused(flow, first_prelude):
    """The stand-ins read nothing, as a real launcher does not read what its program does."""
    for name in ("srun", "ssh"):
        flow.write(f"bin/{name}", "#!/bin/sh\n").chmod(0o755)
    (flow.folder / "bin/start").symlink_to("srun")
    define(flow, first_prelude + LAUNCHING)
    said = flow.go("--checkpoint", "store").stderr
    assert first_prelude or "hws cannot watch what ssh starts" in said
    define(flow, LAUNCHING)
    assert ran(flow) == {"first_word": 2, "in_script": 2, "by_link": 2, "function": 2}


def test_a_refused_filter_leaves_the_process_its_privileges():
    code = """if True:
        from hws.workflow.reuse import watching
        def flag():
            return [line for line in open("/proc/self/status") if line.startswith("NoNewPrivs")]
        before = flag()
        watching._FLAGS |= 1 << 30  # No kernel knows it, as an old one does not know ours.
        assert watching.watcher().obstacle.endswith("that needs Linux 5.8")
        assert flag() == before
    """
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


def test_what_an_earlier_call_has_kept_counts(flow):
    flow.write("late.py", "K = int(open('table1' + '.txt').read())")
    flow.write("early.py", "K = int(open('table1' + '.txt').read())")
    define(
        flow,
        """
        import early, functools, h5py, linecache, numpy
        KEPT, VERSION = {"version": 1}, 1
        def in_dict(row):
            if "k" not in KEPT:
                KEPT["k"] = int(Path(f"table{VERSION}.txt").read_text())
            return {"v": KEPT["k"]}
        @functools.lru_cache
        def warmed():
            return int(Path(f"table{VERSION}.txt").read_text())
        warmed()
        class Model:
            def __call__(self, row):
                if not hasattr(self, "k"):
                    self.k = int(Path(f"table{VERSION}.txt").read_text())
                return {"v": self.k}
        def imports(row):
            import late
            return {"v": late.K}
        def imports_again(row):
            import early
            return {"v": early.K}
        def own_file(row):
            with h5py.File(f"run{row['n']}.h5") as file:
                return {"v": int(file["x"][()]) * SCALE[0]}
        SCALE = [1]
        SLOTS, GRID = dict.fromkeys(range(999)), numpy.zeros(99_999, int)
        def in_large_dict(row):
            SLOTS[7] = SLOTS[7] or int(Path(f"slot{VERSION}.txt").read_text())
            return {"v": SLOTS[7]}
        def in_large_array(row):
            GRID[7] = GRID[7] or int(Path(f"cell{VERSION}.txt").read_text())
            return {"v": int(GRID[7])}
        LATEST = 0
        def assigns(row):
            global LATEST
            LATEST = LATEST or int(Path(f"table{VERSION}.txt").read_text())
            return {"v": LATEST}
        programs = {
            "assigns": assigns,
            "in_dict": in_dict,
            "same_dict": lambda row: in_dict(row),
            "in_object_forked": Model(),
            "warmed": lambda row: {"v": warmed()},
            "imports": imports,
            "imports_again": imports_again,
            "in_library": lambda row: {"v": int(linecache.getline(f"table{VERSION}.txt", 1))},
            "own_file": own_file,
            "in_large_dict": in_large_dict,
            "in_large_array": in_large_array,
        }""",
    )

    def write_run(n, value):
        with h5py.File(flow.folder / f"run{n}.h5", "w") as file:
            file["x"] = value

    for name in ("table1.txt", "slot1.txt", "cell1.txt"):
        flow.write(name, "1")
    write_run(1, 2), write_run(2, 2)
    names = ran(flow)
    write_run(1, 5)
    assert ran(flow) == {"own_file": 1}
    flow.write("slot1.txt", "5"), flow.write("cell1.txt", "5")
    flow.resume()
    assert values(flow, "in_large_dict") == values(flow, "in_large_array") == [5, 5]
    flow.write("table1.txt", "5")
    assert "own_file" not in ran(flow)
    assert {name: values(flow, name) for name in names} == {name: [5, 5] for name in names} | {"own_file": [5, 2]}


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_r_depends_on_what_its_script_loaded_and_on_each_call_s_file(flow):
    flow.write(
        "f.R",
        "home <- getwd()\nread <- function(n) as.numeric(readLines(paste0(home, '/run', n, '.txt')))\n"
        "base <- read(0)\nf <- function(rows) list(v = base + read(rows$n))",
    )
    define(flow, '\n        programs = {"r": RFunction("f.R", "f")}')
    for n in range(3):
        flow.write(f"run{n}.txt", f"{n}\n")
    flow.resume()
    flow.write("run2.txt", "5\n")
    assert ran(flow) == {"r": 1}
    flow.write("run0.txt", "10\n")
    flow.resume()
    assert values(flow, "r") == [11, 15]


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_r_depends_on_earlier_files_unless_a_tuple_names_them(flow):
    start = "home <- getwd()\nread <- function(n) as.numeric(readLines(paste0(home, '/run', n, '.txt')))\n"
    flow.write("named.R", "f <- function(rows) list(v = as.numeric(readLines(rows$path)))")
    flow.write(
        "sums.R",
        start + "f <- local({ own <- environment(); total <- 0\n"
        "function(rows) { own$total <- total + read(rows$n); list(v = total) } })",
    )
    flow.define("""
        rows = workflow.relation("rows", rows=[{"n": n, "path": os.path.abspath(f"run{n}.txt")} for n in (1, 2)])
        rows.map(RFunction("named.R", "f"), name="named").save("named.jsonl")
        workflow.sweep("numbers", n=[1, 2]).map(RFunction("sums.R", "f"), name="sums").save("sums.jsonl")
    """)
    flow.write("run1.txt", "1\n"), flow.write("run2.txt", "2\n")
    flow.resume()
    flow.write("run1.txt", "5\n")
    assert ran(flow) == {"named": 1, "sums": 2}
    assert values(flow, "sums") == [5, 7]


def test_what_a_library_took_in_while_the_workflow_was_loaded_counts(flow):
    define(
        flow,
        """
        import linecache
        TABLE = "table"
        linecache.getline(f"{TABLE}.txt", 1)
        programs = {
            "kept": lambda row: {"v": int(linecache.getline(f"{TABLE}.txt", 1))},
            "other": lambda row: {"v": os.path.exists("flag")},
        }""",
    )
    flow.write("table.txt", "1")
    flow.resume()
    flow.write("table.txt", "2")
    assert ran(flow) == {"kept": 2}
    assert values(flow, "kept") == [2, 2]


def test_a_copy_of_the_project_reads_its_own_files(flow, tmp_path_factory):
    define(flow, '\n        programs = {"read": lambda row: {"v": Path(f"{row[\'n\']}.txt").read_text().strip()}}')
    flow.write("1.txt", "a"), flow.write("2.txt", "b")
    flow.resume()
    copy = type(flow)(shutil.copytree(flow.folder, tmp_path_factory.mktemp("copy") / "project"))
    copy.write("1.txt", "c")
    copy.resume()
    assert values(copy, "read") == ["c", "b"]


def test_where_nothing_can_be_watched_only_plain_python_is_reused(flow, monkeypatch):
    monkeypatch.setenv("HWS_WATCH", "0")
    define(
        flow,
        """
        def read(row):
            return {"v": int(Path(f"{row['n']}.txt").read_text())}
        programs = {"read": read, "read_forked": read, "program": Program(["true"])}""",
    )
    flow.write("1.txt", "1"), flow.write("2.txt", "2")
    flow.resume()
    flow.write("2.txt", "3")
    assert ran(flow) == {"read": 1, "read_forked": 1, "program": 2}
    assert values(flow, "read") == values(flow, "read_forked") == [1, 3]
    assert "program is never reused: hws cannot watch" in flow.sql("select plan from run")[0][0]


def test_a_global_that_a_handler_assigns_prevents_reuse(flow):
    body = """
        K = 0
        @workflow.on("start")
        def load(activation):
            global K
            K = int(Path("k.txt").read_text())
        programs = {"uses": lambda row: {"v": K}, "other": dict}"""
    define(flow, body)
    flow.write("k.txt", "1")
    flow.resume()
    flow.write("k.txt", "5")
    assert ran(flow) == {"uses": 2} and values(flow, "uses") == [5, 5]
