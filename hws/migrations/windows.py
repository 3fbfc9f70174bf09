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
    return {name: value for name, value in state.items() if name not in SlidingWindow.transient} | {"panes": panes}


@upgrades("hws.filters.windows.counted:CountWindow")
def counted(owner: CountWindow, state: dict[str, Any]) -> dict[str, Any]:
    runs: dict[Any, Any] = {}
    for key, window in state["runs"].items():  # If two keys are now equal, both are kept.
        runs[key if dict_key(key) in runs else dict_key(key)] = window
    return {name: value for name, value in state.items() if name not in CountWindow.transient} | {"runs": runs}
