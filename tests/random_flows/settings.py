"""All that must not change a job's answer: ranks, cores, budgets, thresholds and fast paths."""

import importlib
from contextlib import ExitStack, contextmanager
from unittest import mock

import pyarrow as pa

from hws.filters.tables import sql
from hws.scheduler.plan.fused_runs import FusedRuns

TABLES = "hws.filters.tables"
NEVER = 2**62
#: By module and name, each size at which the work takes another way, with values that small inputs reach or never do.
THRESHOLDS = {
    f"{TABLES}.base": {
        "MOST_RECORDS": [1, 7],
        "GATHERED_BYTES": [1, 500],
        "_LEAST_WORKING_BYTES": [1500],
    },
    f"{TABLES}.columns": {"_MOST_ROWS_SENT": [9]},
    f"{TABLES}.fusing": {"_MOST_LEFT": [0, NEVER], "_JUDGED_EVERY": [0], "_ROWS_FOR_A_KEY": [0, 0, NEVER]},
    f"{TABLES}.hash_totals": {"_BUCKET_WORDS": [100], "_ROWS_AT_ONCE": [7]},
    f"{TABLES}.join_exchange": {
        "_SAMPLED_ROWS": [8],
        "_MOST_SIEVED_ROWS": [30],
        "_FRAME_BYTES": [0],
        "_LEAST_REPEATS": [1],
        "_HOT_SHARE": [0, 0.05],
        "_COPYING_COST": [0, NEVER, NEVER],
    },
    f"{TABLES}.joining": {
        "_PASSED_AT_ONCE_BYTES": [500],
        "_LOOKUPS_EACH": [0],
        "_HASHED_ROW_BYTES": [0, 500],
        "_MOST_PAIRED_BYTES": [3000],
        "_UNMATCHED_AT_ONCE_ROWS": [9],
    },
    f"{TABLES}.join_as_of": {"_SAMPLED_IN_A_SPAN": [4]},
    f"{TABLES}.matching": {"_PAIRS_AT_ONCE": [50], "_MOST_BYTES_EACH": [0], "_FLOAT_DIGITS": [0]},
    f"{TABLES}.pieces": {"_MOST_PARTS": [2]},
    f"{TABLES}.reductions": {
        "SAMPLED_ROWS": [4],
        "_RUN_ROWS": [2],
        "_MOST_SQL_COLUMNS": [0],
        "_KERNEL_ROWS": [1, NEVER],
    },
    f"{TABLES}.groups": {
        "_LEAST_BYTES": [300],
        "_MOST_BYTES": [600],
        "_COLUMN_BYTES": [0, 0, 50],
        "_GOOD_RATIO": [0.001, 1],
        "_POOR_RATIO": [0, 1],
        "_PAUSE": [1],
    },
    f"{TABLES}.sort": {
        "_MOST_SAMPLED_ROWS": [8],
        "_MOST_SAMPLED_BYTES": [200],
        "_LEAST_SAMPLED_ROWS": [2],
        "_RANGE_BYTES": [500],
        "_MANY_RANGES": [4],
        "_COLUMN_BYTES": [0],
        "_LARGEST_RANGE_BYTES": [1000],
        "_SPREAD_AT_ONCE_BYTES": [500],
        "_SENT_AT_ONCE_ROWS": [10],
        "_MOST_CANDIDATE_TABLES": [1],
    },
    f"{TABLES}.sql": {"_ROWS_IN_A_BATCH": [16]},
    "hws.keys.crc_columns": {"_LONGEST": [64], "_ROWS": [7]},
    "hws.io.parquet.scanning": {"_DELIVERED_BYTES": [1, 2000], "_SUMMED_BYTES": [3000], "_GROUP_BYTES": [5000]},
    f"{TABLES}.window_functions": {"_BLOCK_ROWS": [9], "_LEAST_SHIFTED_ROWS": [0], "_MOST_SHIFTED_BYTES": [500]},
    "hws.filters.functions": {"_TEXTS_AT_ONCE": [5]},
    "hws.filters.regrouping": {
        "_LEAST_PART_BYTES": [1500],
        "_JOINED_BYTES": [500],
        "_PARTS_OF_A_CUT": [3],
        "_SORTED_AT_ONCE_ROWS": [5],
    },
    "hws.streams.routes": {"_FEW_CONSUMERS": [0]},
    "hws.batch_store": {"_BLOCK_BYTES": [200]},
    "hws.filters.join": {"_RECORDS_AT_ONCE": [7], "_LEAST_WAIT_SECONDS": [0.0005]},
    "hws.scheduler.plan.joins": {"_SMALL_BYTES": [0], "_LEAST_RATIO": [1]},
    "hws.topology.flows.parts": {"_ITEMS_AT_ONCE": [7], "_ROWS_AT_ONCE": [9]},
}
#: What leaves work out, and what stands in for each to switch it off.
SHORTCUTS = {
    "hws.topology.flows.hints.comparisons_in": lambda condition: [],
    "hws.scheduler.plan.file_scan.find_used_columns": lambda *_: {},
    "hws.scheduler.plan.file_scan.find_fused_runs": lambda *_: FusedRuns(),
    "hws.scheduler.plan.joins._find_conditions": lambda *_: {},
    "hws.scheduler.plan.plan.Plan.gives_batches_away": lambda plan, name: False,
    "hws.topology.flows.hints.is_only_summed_up": lambda step, consumers: False,
}


def random_settings(rng):
    share = rng.choice([0, 0.3, 0.7])
    return {
        "ranks": rng.choice([1, 1, 2, 2, 3, 4, 5]),
        "resumes": rng.random() < 0.12,
        "cores": rng.choice([1, 1, 3]),
        "limits": {"memory_bytes": rng.choice([0, 0, 100_000]), "frame_bytes": rng.choice([512, 65_536])},
        "thresholds": {
            (module, name): rng.choice(values)
            for module, names in THRESHOLDS.items()
            for name, values in names.items()
            if rng.random() < share
        },
        "kernels": rng.random() < 0.2,
        "switched_off": [name for name in SHORTCUTS if rng.random() < 0.2],
        "scans": rng.random() < 0.8,
    }


def _set_cores(count):
    pa.set_cpu_count(count)
    for database in (sql._database(), sql._database_for_files()):
        database.execute(f"set threads = {count}")


@contextmanager
def applied(settings, is_strict=True):
    """Without `is_strict`, a threshold that the code lacks is left out, so that earlier releases can be tried."""
    with ExitStack() as stack:
        for (module, name), value in settings["thresholds"].items():
            stack.enter_context(mock.patch.object(importlib.import_module(module), name, value, create=not is_strict))
        if settings["kernels"]:
            low = {"_KERNEL_ROWS": 1, "_KERNEL_KEYS": 0, "_KERNEL_MEMORY": 0, "SAMPLED_ROWS": 4}
            stack.enter_context(mock.patch.multiple(f"{TABLES}.reductions", **low))
            stack.enter_context(mock.patch(f"{TABLES}.hash_totals._BUCKETS", 3))
        if settings["scans"]:
            stack.enter_context(mock.patch("hws.io.parquet.scanning._LEAST_ROWS", 0))
        for name in settings["switched_off"]:
            stack.enter_context(mock.patch(name, SHORTCUTS[name]))
        stack.enter_context(mock.patch("os.fsync"))
        stack.callback(_set_cores, pa.cpu_count())
        _set_cores(settings["cores"])
        yield
