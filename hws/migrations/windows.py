"""The windows of earlier releases saved what their params make, and version 1 has keys as they came."""

from typing import Any

from hws.filters.windows.counted import CountWindow
from hws.filters.windows.timed import SlidingWindow
from hws.keys import dict_key
from hws.migrations.keys import with_dict_keys
from hws.migrations.states import upgrades


@upgrades("hws.filters.windows.timed:SlidingWindow")
def timed(owner: SlidingWindow, state: dict[str, Any]) -> dict[str, Any]:
    panes = {pane: with_dict_keys(totals, owner.aggregate.merge_two) for pane, totals in state["panes"].items()}
    return _kept(owner, state, SlidingWindow.transient) | {"panes": panes}


@upgrades("hws.filters.windows.counted:CountWindow")
def counted(owner: CountWindow, state: dict[str, Any]) -> dict[str, Any]:
    runs: dict[Any, Any] = {}
    for key, window in state["runs"].items():  # If two keys are now equal, both are kept.
        runs[key if dict_key(key) in runs else dict_key(key)] = window
    return _kept(owner, state, CountWindow.transient) | {"runs": runs}


def _kept(owner: SlidingWindow | CountWindow, state: dict[str, Any], made_anew: tuple[str, ...]) -> dict[str, Any]:
    """A user's aggregate may have a state. A built-in one has none, and version 1 merged its lists otherwise."""
    left_out = (*made_anew, "aggregate") if owner.aggregate.name else made_anew
    return {name: value for name, value in state.items() if name not in left_out}
