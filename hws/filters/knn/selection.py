"""Kernels that every search is made of: exact distances, the k least of many, and the vote.

Neighbours are ordered by (distance, id), so no two are equal. No kernel allocates or raises.
"""

import functools

import numpy as np
from llvmlite import ir

from hws.filters.compiling import kernel
from hws.filters.compiling.intrinsics import intrinsic

#: A kernel that Python calls. Without reference counts, a slice costs nothing and the code compiles sooner.
entry = functools.partial(kernel, _nrt=False, error_model="numpy", fastmath=False, no_cfunc_wrapper=True)
#: A kernel that only other kernels call.
inner = functools.partial(entry, no_cpython_wrapper=True)

NO_ID = np.iinfo(np.int64).max
#: The length of the scratch array that `distance` needs.
SUM_DEPTH = 64


@inner(forceinline=True)
def distance(a: np.ndarray, b: np.ndarray, left_sums: np.ndarray) -> float:
    """`((a - b) ** 2).sum()` to the last bit."""
    if len(a) >= 8:
        return _pairwise_distance(a, b, left_sums)
    total = 0.0
    for axis in range(len(a)):
        total += (a[axis] - b[axis]) ** 2
    return total


@inner
def _pairwise_distance(a: np.ndarray, b: np.ndarray, left_sums: np.ndarray) -> float:
    """NumPy halves a sum until its runs have at most 128 terms, and adds up each run in eight lanes."""
    total, done = 0.0, 0
    while done < len(a):
        start, stop, depth, right_turns = 0, len(a), 0, 0
        while stop - start > 128:
            middle = start + (stop - start) // 16 * 8
            if done < middle:
                stop, right_turns = middle, 0
            else:
                start, right_turns = middle, right_turns + 1
            depth += 1
        total = _run_distance(a[start:stop], b[start:stop])
        for _ in range(right_turns):
            total += left_sums[depth]
            depth -= 1
        left_sums[depth] = total
        done = stop
    return total


@inner
def _run_distance(a: np.ndarray, b: np.ndarray) -> float:
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = 0.0
    for eighth in range(len(a) // 8):
        at = 8 * eighth
        s0 += (a[at] - b[at]) ** 2
        s1 += (a[at + 1] - b[at + 1]) ** 2
        s2 += (a[at + 2] - b[at + 2]) ** 2
        s3 += (a[at + 3] - b[at + 3]) ** 2
        s4 += (a[at + 4] - b[at + 4]) ** 2
        s5 += (a[at + 5] - b[at + 5]) ** 2
        s6 += (a[at + 6] - b[at + 6]) ** 2
        s7 += (a[at + 7] - b[at + 7]) ** 2
    total = ((s0 + s1) + (s2 + s3)) + ((s4 + s5) + (s6 + s7))
    for at in range(len(a) // 8 * 8, len(a)):
        total += (a[at] - b[at]) ** 2
    return total


@inner
def precedes(key: float, id_: int, other_key: float, other_id: int) -> bool:
    return (key < other_key) | ((key == other_key) & (id_ < other_id))


@inner
def replace_worst(keys: np.ndarray, ids: np.ndarray, key: float, id_: int) -> None:
    """`keys` and `ids` are a heap with its worst pair first."""
    at = 0
    while 2 * at + 1 < len(keys):
        child = 2 * at + 1
        sibling = min(child + 1, len(keys) - 1)
        child += precedes(keys[child], ids[child], keys[sibling], ids[sibling])
        if precedes(keys[child], ids[child], key, id_):
            break
        keys[at], ids[at] = keys[child], ids[child]
        at = child
    keys[at], ids[at] = key, id_


@intrinsic("float64")
def _least(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
    """Of two that are not NaN. LLVM vectorises no loop over numba's own `min`."""
    kind = ir.FunctionType(first.type, [first.type, first.type])
    minimum = builder.module.declare_intrinsic("llvm.minnum", [first.type], kind)
    return builder.call(minimum, [first, second], fastmath=("nnan", "nsz"))


@inner
def extent(values: np.ndarray) -> tuple[float, float]:
    low = high = values[0]
    for at in range(len(values)):
        low, high = _least(low, values[at]), -_least(-high, -values[at])
    return low, high


@inner
def _count_up_to(keys: np.ndarray, limit: float) -> int:
    count = 0
    for at in range(len(keys)):
        count += keys[at] <= limit
    return count


@inner
def cutoff(
    keys: np.ndarray, ids: np.ndarray, wanted: int, heap_keys: np.ndarray, heap_ids: np.ndarray
) -> tuple[float, int]:
    """A (key, id) that exactly `wanted` of the pairs do not exceed. The heap is scratch, of that length.

    Counting is vectorised and sorting is not, so this guesses a limit, counts, and interpolates. The heap
    sees only what a few such passes cannot part, such as ties.
    """
    low, high = extent(keys)
    floor, below, through = -np.inf, 0, len(keys)
    if wanted == through:
        return high, NO_ID
    for _ in range(10):
        limit = low + (high - low) * ((wanted - below + 0.5) / (through - below + 1))
        if not low <= limit < high:
            break
        count = _count_up_to(keys, limit)
        if count == wanted:
            return limit, NO_ID
        if count < wanted:
            floor, low, below = limit, limit, count
        else:
            high, through = limit, count
    heap_keys, heap_ids = heap_keys[: wanted - below], heap_ids[: wanted - below]
    for at in range(len(heap_keys)):
        heap_keys[at], heap_ids[at] = high, NO_ID
    for at in range(len(keys)):
        if (keys[at] > floor) & precedes(keys[at], ids[at], heap_keys[0], heap_ids[0]):
            replace_worst(heap_keys, heap_ids, keys[at], ids[at])
    return heap_keys[0], heap_ids[0]


@inner
def move_to_front(ids: np.ndarray, keys: np.ndarray, last_key: float, last_id: int) -> np.int64:
    """Moves the ids whose pairs do not exceed the last one to the front, and counts them. Keys stay put."""
    front = np.uint64(0)
    for at in range(len(ids)):
        id_ = ids[at]
        ids[at] = ids[front]
        ids[front] = id_
        front += np.uint64(not precedes(last_key, last_id, keys[at], id_))
    return np.int64(front)


@inner
def elect(codes: np.ndarray, tally: np.ndarray) -> int:
    """The commonest code, or the least of those. `tally` has a zero for each code, before and after."""
    winner, most = 0, 0
    for at in range(len(codes)):
        tally[codes[at]] += 1
    for at in range(len(codes)):
        code = codes[at]
        if tally[code] > most or (tally[code] == most and code < winner):
            winner, most = code, tally[code]
        tally[code] = 0
    return winner


def winners(codes: np.ndarray, classes: int) -> np.ndarray:
    """The code that each row elects."""
    elected = np.empty(len(codes), np.uint32)
    _elect_each(np.ascontiguousarray(codes), np.zeros(classes, np.int32), elected)
    return elected


@entry
def _elect_each(codes: np.ndarray, tally: np.ndarray, elected: np.ndarray) -> None:
    for sample in range(len(codes)):
        elected[sample] = elect(codes[sample], tally)


@entry
def keep_nearest(
    distances: np.ndarray, rows: np.ndarray, codes: np.ndarray, heap_keys: np.ndarray, heap_ids: np.ndarray
) -> None:
    """Moves each sample's best neighbours, as many as the heap is long, to the first columns."""
    for sample in range(len(distances)):
        keys, ids, labels = distances[sample], rows[sample], codes[sample]
        last_key, last_id = cutoff(keys, ids, len(heap_keys), heap_keys, heap_ids)
        front = np.uint64(0)
        for at in range(len(keys)):
            key, id_ = keys[at], ids[at]
            keys[front], ids[front], labels[front] = key, id_, labels[at]
            front += np.uint64(not precedes(last_key, last_id, key, id_))


@entry
def merge_best(samples: np.ndarray, keys: np.ndarray, ids: np.ndarray, middle: int, k: int, kept: np.ndarray) -> int:
    """Merges the two runs that meet at `middle`, each sorted by (sample, key, id), and keeps k for each sample.

    Writes their places to `kept`, and counts them.
    """
    left, right, count = 0, middle, 0
    for _ in range(len(samples)):
        if left == middle or right == len(samples):
            is_left = left < middle
        elif samples[left] != samples[right]:
            is_left = samples[left] < samples[right]
        else:
            is_left = precedes(keys[left], ids[left], keys[right], ids[right])
        kept[count] = at = left if is_left else right
        left, right = left + is_left, right + 1 - is_left
        count += count < k or samples[kept[count - k]] != samples[at]
    return count


@entry
def measure(
    points: np.ndarray, samples: np.ndarray, nearest: np.ndarray, left_sums: np.ndarray, out: np.ndarray
) -> None:
    """The distance from each sample to each of the points that `nearest` lists for it."""
    for sample in range(len(samples)):
        for at in range(nearest.shape[1]):
            out[sample, at] = distance(points[nearest[sample, at]], samples[sample], left_sums)
