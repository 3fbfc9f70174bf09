"""The random generators of `random` and NumPy, behind one set of functions that change them in place."""

import hashlib
import random
import sys
from typing import Any

#: The modules whose functions draw from a hidden generator.
GLOBAL = ("random", "numpy.random")
#: NumPy takes 128 bits from the system if it is given no seed.
_LEAST_ENTROPY = 1 << 96


def kinds() -> tuple[type, ...]:
    numpy = sys.modules.get("numpy.random")
    return (random.Random, numpy.Generator, numpy.RandomState, numpy.BitGenerator) if numpy else (random.Random,)


def has_state(value: object) -> bool:
    return issubclass(type(value), kinds()) and not isinstance(value, random.SystemRandom)


def global_generators() -> dict[str, Any]:
    """By module: the hidden generator behind functions such as `random.random`, if the module is loaded."""
    return {name: sys.modules[name].shuffle.__self__ for name in GLOBAL if name in sys.modules}


def is_global(value: object) -> bool:
    return any(value is generator for generator in global_generators().values())


def is_unseeded(value: object) -> bool:
    """Whether it was made with no seed. Only NumPy's newer generators remember that."""
    entropy = getattr(_seed_sequence(value), "entropy", None) if has_state(value) else None
    return isinstance(entropy, int) and entropy >= _LEAST_ENTROPY


def get_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if not _is_legacy(generator):
        return _bits(generator).__getstate__()  # Unlike `state`, it has what `spawn` starts from.
    state = generator.get_state(legacy=False)
    if state["bit_generator"] == "MT19937":
        state["state"]["key"] = state["state"]["key"].tolist()  # That is set twenty times as fast as an array.
    return state


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif _is_legacy(generator):
        generator.set_state(state)
    else:
        _bits(generator).__setstate__(state)


def get_states(generators: list[Any]) -> list[Any]:
    return list(map(get_state, generators))


def set_states(generators: list[Any], states: list[Any]) -> None:
    for generator, state in zip(generators, states, strict=True):
        set_state(generator, state)


def seed(generator: Any, number: int) -> None:
    if isinstance(generator, random.Random):
        generator.seed(number)
    elif _is_legacy(generator):
        kind = getattr(sys.modules["numpy.random"], get_state(generator)["bit_generator"])
        set_state(generator, kind(number).state)
    else:
        set_state(generator, get_state(type(_bits(generator))(number)))


def branch(generator: Any, label: object) -> None:
    """Seeds it from its own state and the label."""
    seed(generator, int.from_bytes(hashlib.sha256(ascii((position(generator), label)).encode()).digest(), "big"))


def position(generator: Any) -> tuple[float, ...]:
    """Its next numbers, and how many it has spawned. Unlike its state, that is small and can be compared."""
    state, draw = get_state(generator), getattr(generator, "random", None) or generator.random_raw
    numbers = [draw() for _ in range(4)]
    set_state(generator, state)
    return *map(float, numbers), getattr(_seed_sequence(generator), "n_children_spawned", 0)


def _is_legacy(generator: Any) -> bool:
    return isinstance(generator, sys.modules["numpy.random"].RandomState)


def _bits(generator: Any) -> Any:
    return getattr(generator, "bit_generator", generator)


def _seed_sequence(generator: Any) -> Any:
    return getattr(_bits(generator), "seed_seq", None)
