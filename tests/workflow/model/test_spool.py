import random
from pickle import dumps

from hws.workflow.spool import Spool


def test_a_spool_sorts_across_its_runs():
    records = [((n,), dumps(n)) for n in range(3000)]
    spool, shuffled = Spool(100_000), random.Random(0).sample(records, len(records))
    for start in range(0, len(records), 70):
        spool.add(shuffled[start : start + 70])
    assert len(spool.runs.partitions()) > 3
    assert list(spool) == list(spool) == records
    spool.clear()
