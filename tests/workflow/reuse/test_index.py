"""The index of stored results, which spares each rank the reading of every segment."""

import hashlib

from hws.workflow.reuse import store


def key_of(number):
    return hashlib.sha256(str(number).encode()).digest()


def test_a_rank_finds_results_without_scanning_the_segments(tmp_path, monkeypatch):
    store.prepare(tmp_path, {})
    for rank in range(8):
        results = store.ResultStore(tmp_path, [])
        for number in range(rank * 50, rank * 50 + 100):
            results.add(key_of(number), store.RESULT, (number, rank))
        store.write_index(tmp_path, store.list_segments(tmp_path))
    assert len(list((tmp_path / "results").glob("*.index"))) == 1
    monkeypatch.delattr(store, "_scan")
    results = store.ResultStore(tmp_path, store.list_segments(tmp_path))
    for number in range(500):
        newest_first = [(number, rank) for rank in (number // 50, number // 50 - 1) if 0 <= rank < 8]
        assert [value for value, _ in results.find(key_of(number))] == newest_first
