"""The sizes and times that the engine works with. Tests shrink them to reach rare paths."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hws.errors import TopologyError, suggest


@dataclass(frozen=True)
class Limits:
    #: All that a rank may use, as `--memory` gives it. With 0 it is the rank's share of its node.
    memory_bytes: int = field(default=0, kw_only=True)
    #: Small records are gathered into frames of about this size.
    frame_bytes: int = 64 << 10
    #: The most that one lane may have unconsumed, give or take a frame.
    lane_bytes: int = 4 << 20
    #: What a rank's lanes share. With many lanes, each gets less than `lane_bytes`.
    rank_bytes: int = 64 << 20
    #: A queue that cannot slow its producers goes to disk past this size, in files of `segment_bytes`.
    spill_bytes: int = 8 << 20
    segment_bytes: int = 256 << 20
    #: Each rank's part of its node's shared window.
    shm_bytes: int = 64 << 20
    #: A stream with more instances than this at either end is closed by the vote, not by end markers.
    wide_instances: int = 32
    #: A wide stream to all ranks of several nodes is routed by node, in bundles of this size or age.
    bundle_bytes: int = 128 << 10
    bundle_seconds: float = 0.01
    #: How long an instance runs before the others get a turn.
    slice_seconds: float = 0.001
    #: How long a busy instance may keep a partial frame.
    linger_seconds: float = 0.004
    #: How often a busy rank votes.
    vote_seconds: float = 0.05
    #: A rank that has had no work for this long says what it is waiting for.
    patience_seconds: float = 120.0
    #: A node that has not answered for this long is lost.
    silence_seconds: float = 60.0
    #: Frames that are still missing after all ranks have been idle for this long are lost.
    lost_seconds: float = 300.0


def parse_limits(settings: Mapping[str, str]) -> Limits:
    types = {name: type(default) for name, default in vars(Limits()).items()}
    values = {}
    for name, text in settings.items():
        if name not in types:
            raise TopologyError(f'--limit {name}: unknown limit "{name}"; {suggest(name, types)}')
        try:
            values[name] = types[name](text)
            if not values[name] > 0:
                raise ValueError
        except ValueError:
            raise TopologyError(f'--limit {name}: "{text}" is not a positive {types[name].__name__}') from None
    return Limits(**values)
