"""The environment as an input. Reading a variable takes no system call, so all count that could have been read."""

from __future__ import annotations

import os
import re

from hws.channels.mpi.launcher import JOB_PREFIXES
from hws.support import digests
from hws.workflow.model.program import ProgramFingerprint
from hws.workflow.reuse import abilities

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


def digest(program: ProgramFingerprint) -> str:
    """An incidental variable counts only if the program's code has its name."""
    if abilities.is_transparent(program):
        names = {"TZ"}
    else:
        mentioned = (program.names | program.strings | set(re.findall(r"\w+", program.text))) - _SET_FOR_EACH
        names = {name for name in os.environ if name in mentioned or not _IS_INCIDENTAL(name)}
        names.add("SLURM_ARRAY_TASK_ID")
    return digests.of_text(ascii([(name, os.environ.get(name)) for name in sorted(names)]))
