import hashlib
import threading
import zlib

from hws.objects import digests


def test_files_have_the_usual_digests(tmp_path):
    path, data = tmp_path / "file", bytes(range(256)) * 3000
    path.write_bytes(data)
    assert digests.of_file(path) == digests.of_bytes(data).hex() == hashlib.sha256(data).hexdigest()
    for size in (0, 300_000, 10**7):
        assert digests.checksum_of_start(path, size) == zlib.crc32(data[:size])


def test_a_value_counts_by_content_and_not_by_order():
    assert digests.of_value({"a": [1], "b": {2, 3}}) == digests.of_value({"b": {3, 2}, "a": [1]})
    assert digests.of_value([1, 2]) != digests.of_value([2, 1])


def test_what_a_function_encloses_counts_in_depth():
    def adding(amount):
        return lambda number: number + amount

    assert digests.of_value(adding(1)) == digests.of_value(adding(2))
    assert digests.of_value(adding(1), in_depth=True) != digests.of_value(adding(2), in_depth=True)


def test_a_state_may_hold_what_cannot_be_pickled():
    state, kept = {"lock": threading.Lock(), "seen": []}, []
    before = digests.of_state(state, kept)
    assert digests.of_state(state, []) == before
    state["seen"].append(1)
    assert digests.of_state(state, []) != before
    assert state["lock"] in kept


def test_a_state_has_changed_if_it_holds_another_lambda():
    steps = [lambda n: n + 1, lambda n: n + 2, lambda n: n - 1]
    assert len({digests.of_state({"step": step}, []) for step in steps}) == 3
