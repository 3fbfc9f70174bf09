import contextlib
import os
import subprocess
import sys
import threading
import time

import pytest
from numba.core.errors import TypingError

from hws.filters import compiling
from hws.filters.compiling import functions
from hws.translator import kernel_files
from hws.translator.kernel_files import KernelFile

PROGRAM = """
import numpy as np
import constants
from hws.filters import kernel

@kernel(nogil=True)
def scaled(values):
    return values[0] * constants.FACTOR

print(scaled(np.arange(3, 5)), "loaded" if scaled.stats.cache_hits else "compiled")
"""


def launch(job, *arguments):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(job.folder / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    words = [sys.executable, job.folder / "program.py", *arguments]
    return subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, text=True)


def output(process):
    text = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return text.strip()


def test_one_process_compiles_and_a_change_in_another_file_is_noticed(job):
    job.write("program.py", PROGRAM)
    job.write("constants.py", "FACTOR = 2")
    processes = [launch(job) for _ in range(4)]
    assert sorted(map(output, processes)) == ["6 compiled", "6 loaded", "6 loaded", "6 loaded"]
    job.write("constants.py", "FACTOR = 5")
    assert output(launch(job)) == "15 compiled"
    assert len(list((job.folder / "cache").iterdir())) == 1


def test_a_file_edited_while_it_runs_does_not_poison_the_cache(job):
    program = PROGRAM.replace("print(", "import shutil; shutil.copy(__file__ + '.new', __file__)\nprint(")
    job.write("program.py", program)
    job.write("program.py.new", program.replace("[0]", "[1]"))
    job.write("constants.py", "FACTOR = 2")
    assert output(launch(job)) == "6 compiled"
    assert output(launch(job)) == "8 compiled"


def test_kernels_from_one_factory_stay_apart(job):
    program = """
        import sys
        from hws.filters import kernel

        def adding(step):
            @kernel
            def add(value):
                return value + step
            return add

        print([adding(int(step))(10) for step in sys.argv[1:]])
    """
    job.write("program.py", program)
    assert [output(launch(job, *steps)) for steps in ("1", "2", "12")] == ["[11]", "[12]", "[11, 12]"]


def test_code_that_links_to_the_compilers_own_symbols_loads(job):
    program = """
        from hws.filters import kernel

        @kernel
        def same_hash(left, right):
            return hash(left) == hash(right)

        print(same_hash("word", "word"), same_hash("word", "ward"), len(same_hash.stats.cache_hits))
    """
    job.write("program.py", program)
    assert [output(launch(job)) for _ in range(2)] == ["True False 0", "True False 1"]


BROKEN_INTERFACES = {
    "a class is gone": ("numba.core.caching.NullCache", None),
    "saving differs": ("numba.core.compiler.CompileResult._reduce", lambda self, more: None),
    "loading differs": ("numba.core.compiler.CompileResult._rebuild", lambda: None),
    "the processor is described otherwise": ("numba.core.codegen.CPUCodegen.magic_tuple", None),
}


def doubled(value):
    return 2 * value


@pytest.mark.parametrize("change", BROKEN_INTERFACES)
def test_kernels_run_uncached_if_numbas_private_interface_changes(change, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    if change == "loading differs":
        assert compiling.kernel(doubled)(1) == 2
    functions._warn_uncached.cache_clear()
    monkeypatch.delitem(sys.modules, "hws.filters.compiling.numba_cache", raising=False)
    monkeypatch.setattr(*BROKEN_INTERFACES[change])
    compiled = compiling.kernel(doubled)
    assert (compiled(21), compiled(0.25)) == (42, 0.5)
    assert len(compiled.signatures) == 2
    assert not compiled.stats.cache_hits
    assert caplog.text.count("each rank compiles for itself") == 1
    assert not list(tmp_path.glob("*.claim*"))


def test_a_kernels_own_fault_is_not_blamed_on_the_cache(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    functions._warn_uncached.cache_clear()
    compiled = compiling.kernel(doubled)
    with pytest.raises(TypingError):
        compiled(None)
    assert compiled(2) == 4
    assert len(list(tmp_path.glob("*.nbc"))) == 1
    assert "compiles for itself" not in caplog.text


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    return KernelFile(tmp_path / "source.py", "name", "variant", b"stamp")


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-1], lambda old: old[:-1] + b"?"])
def test_a_damaged_file_is_a_miss_and_is_replaced(file, tmp_path, damage):
    file.write(b"code")
    [path] = tmp_path.glob("__pycache__/*")
    path.write_bytes(damage(path.read_bytes()))
    assert file.read() is None
    file.write(b"code")
    assert file.read() == b"code"


@pytest.mark.parametrize("blocked", [1, 2, 3])
def test_folders_that_cannot_be_written_are_passed_over(file, tmp_path, blocked):
    # A file in the folder's place stops root too, which permissions would not.
    for name in ["__pycache__", "home", f"tmp/hws-kernels-{os.getuid()}"][:blocked]:
        (tmp_path / name).touch()
    with file.turn():
        file.write(b"code")
    assert file.read() == (b"code" if blocked < 3 else None)


def test_a_temporary_folder_that_others_may_write_is_not_used(file, tmp_path):
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    file.write(b"code")
    (tmp_path / f"tmp/hws-kernels-{os.getuid()}").chmod(0o777)
    assert file.read() is None


def test_one_waiter_takes_over_an_abandoned_claim(file, tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_files, "ABANDONED_AFTER_SECONDS", 1.0)
    (tmp_path / "__pycache__").mkdir()
    (tmp_path / "__pycache__" / file.name).with_suffix(".claim0").write_text("...")
    found = []

    def load_or_compile():
        with file.turn():
            found.append(file.read())
            if file.read() is None:
                time.sleep(1.5)
                file.write(b"code")

    threads = [threading.Thread(target=load_or_compile) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == [None] + [b"code"] * 5
    assert os.listdir(tmp_path / "__pycache__") == [file.name]


def test_a_failed_compilation_gives_up_its_claim(file, tmp_path):
    with contextlib.suppress(TypeError), file.turn():
        assert len(os.listdir(tmp_path / "__pycache__")) == 1
        raise TypeError
    assert os.listdir(tmp_path / "__pycache__") == []
