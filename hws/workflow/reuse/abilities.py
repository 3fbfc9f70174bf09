"""What a program may be able to do, as far as its text and the libraries that it refers to tell.

Reading a variable of the environment takes no system call, so all count as inputs that could have been read.
"""

from __future__ import annotations

import os
import re
import sys

from hws.channels.mpi.launcher import JOB_PREFIXES
from hws.objects import digests
from hws.workflow.fingerprints import ProgramFingerprint

#: Variables that tell of the job, the node or the login, and not of the work. `*` stands for any text.
_INCIDENTAL = """
    SLURM* SRUN_* SBATCH_* SALLOC_* PBS_* LSB_* LSF_* SGE_* FLUX_* JOB_ID ENVIRONMENT
    HYDI_* MPIR_* MPICH_* I_MPI_* UCX_* FI_* PSM* OPAL_* ORTE_* HWLOC_* SLINGSHOT_* IPATH_NO_BACKTRACE HFI_NO_BACKTRACE
    RDMAV_FORK_SAFE CXI_FORK_SAFE*
    GFORTRAN_UNBUFFERED_PRECONNECTED *_NUM_THREADS *_MAX_THREADS *_MAXIMUM_THREADS KMP_* HWS_CHILD HWS_SEED
    *_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK ZES_ENABLE_SYSMAN HOST HOSTNAME TMPDIR TMP TEMP
    _ PWD OLDPWD SHLVL PS1 PS2 PROMPT_COMMAND HIST* LINES COLUMNS TERM* COLOR* LS_COLORS TTY GPG_TTY LC_TERMINAL*
    SSH_* TMUX* STY WINDOW* ZELLIJ* DISPLAY WAYLAND_DISPLAY XAUTHORITY XDG_SESSION_* XDG_RUNTIME_DIR XDG_VTNR XDG_SEAT
    DBUS_* SESSION_MANAGER GNOME_* KONSOLE_* KITTY_* ALACRITTY_* WEZTERM_* ITERM_* VTE_* VSCODE_* WT_* WSL_INTEROP
    JPY_* KRB5CCNAME MOTD_SHOWN INVOCATION_ID JOURNAL_STREAM SYSTEMD_EXEC_PID SECURITYSESSIONID PYTEST_CURRENT_TEST
"""
_IS_INCIDENTAL = re.compile(
    "|".join([*_INCIDENTAL.replace("*", ".*").split(), *(f"{prefix}.*" for prefix in JOB_PREFIXES)])
).fullmatch
#: These variables differ with each activation, and are covered in other ways.
_SET_FOR_EACH = {"_", "PWD", "HWS_SEED", "HWS_CHILD"}


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: Modules that reach files through Python's `open` and `listdir` alone, but for the names below.
_TRANSPARENT = _words("""
    abc array base64 binascii bisect builtins bz2 calendar cmath codecs collections contextlib copy copyreg csv
    dataclasses datetime decimal enum errno fnmatch fractions functools genericpath gzip hashlib heapq hws io itertools
    json logging lzma math numbers numpy operator os pathlib pickle posix posixpath pprint random re signal socket
    statistics string struct sys textwrap threading time tomllib types typing unicodedata uuid warnings zlib
""")
LOOKS_FOR_FILES = _words("exists lexists isfile isdir islink is_file is_dir is_symlink access glob iglob rglob")
_INSPECTS_FILES = _words("stat lstat getsize getmtime getctime readlink realpath resolve samefile")
ASKS_FOR_FOLDER = _words("getcwd cwd abspath absolute resolve realpath")
READS_ENVIRONMENT = _words("environ environb getenv getenvb expandvars expanduser home")
_RUNS_OTHER_CODE = _words("""
    system popen fork posix_spawn posix_spawnp spawnl spawnlp spawnv spawnvp execv execvp eval exec __import__ modules
    ctypeslib f2py
""")
#: Libraries that keep nothing of a file once it is closed.
_KEEP_NO_FILES = sys.stdlib_module_names - _words(
    "ctypes fileinput gettext importlib linecache mimetypes pkgutil runpy zoneinfo"
)
_KEEP_NO_FILES |= _words("hws numpy h5py pyarrow pandas scipy")


def is_transparent(program: ProgramFingerprint) -> bool:
    """Whether it is a function that reads no variable, and no file except by Python's own `open`."""
    return (
        program.is_function
        and not program.code
        and all(name.lstrip("_") in _TRANSPARENT for name in program.libraries)
        and program.names.isdisjoint(LOOKS_FOR_FILES | _INSPECTS_FILES | READS_ENVIRONMENT | _RUNS_OTHER_CODE)
    )


def may_keep_files(program: ProgramFingerprint) -> bool:
    """Whether its process could keep a file's content from one call to the next, where hws would not see it."""
    return bool(not program.is_function or program.remembers or program.code or program.libraries - _KEEP_NO_FILES)


def loaded_caching_libraries(program: ProgramFingerprint) -> list[str]:
    """Those that may have kept a file already, less the user's own Python modules, whose values can be compared."""
    loaded = {name: sys.modules[name] for name in program.libraries - _KEEP_NO_FILES if name in sys.modules}
    return sorted(name for name, module in loaded.items() if getattr(module, "__file__", None) not in program.code)


def environment_digest(program: ProgramFingerprint) -> str:
    """An incidental variable counts only if the program's code has its name."""
    if is_transparent(program):
        names = {"TZ"}
    else:
        mentioned = (program.names | program.strings | set(re.findall(r"\w+", program.text))) - _SET_FOR_EACH
        names = {name for name in os.environ if name in mentioned or not _IS_INCIDENTAL(name)}
        names.add("SLURM_ARRAY_TASK_ID")
    return digests.of_text(ascii([(name, os.environ.get(name)) for name in sorted(names)]))
