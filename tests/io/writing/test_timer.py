import queue

import pytest

from hws.io.writing.live import Timer


def test_the_earliest_moment_counts_and_a_failure_reaches_the_next_caller():
    calls = queue.Queue()

    def on_due():
        calls.put("due")
        raise OSError("disk full")

    timer = Timer(on_due)
    timer.start()
    with timer.locked():
        timer.call_at(0)
        timer.call_at(1e9)
    assert calls.get(timeout=60) == "due"
    with pytest.raises(OSError, match="disk full"), timer.locked():
        pass
    timer.stop()
