"""The keys of a filter's table that say what happens when one of its calls fails."""

import math
import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from hws.errors import TopologyError, suggest
from hws.filter import Filter
from hws.topology.documents import expect
from hws.topology.model import FailurePolicy, Use

KEYS = tuple(field.name for field in fields(FailurePolicy))
_CHOICES = ("fail", "collect")


def parse_policy(table: Mapping[str, Any], use: Use, where: str) -> FailurePolicy:
    given = {key: _value(key, table[key], f"{where}.{key}") for key in KEYS if table.get(key) is not None}
    if "timeout" in given and not given.setdefault("isolate", True):
        raise TopologyError(f"{where}.timeout: only a child process can be stopped in a call; remove isolate = false")
    policy = FailurePolicy(**given)
    if policy.max_failures is not None and not policy.collects:
        raise TopologyError(f'{where}.max_failures: the first failure ends the job, unless on_failure = "collect"')
    is_source = use.overrides(Filter, "generate")
    takes_input = any(use.overrides(Filter, name) for name in ("process", "process_records", "process_batch"))
    if is_source and (policy.isolate or not (takes_input or policy.is_default)):
        key = next(key for key in ("timeout", "isolate", *KEYS) if given.get(key) not in (None, 0, "fail"))
        raise TopologyError(
            f"{where}.{key}: {use.cls.__name__}.generate() could not go on after a failure; let it yield what is to be "
            "done, such as paths, and do that in the process() of another filter"
        )
    return policy


def _value(key: str, value: Any, where: str) -> Any:
    if key == "max_failures":
        return _count_or_share(value, where)
    if key == "on_failure" and value not in _CHOICES:
        raise TopologyError(f"{where}: unknown value {value!r}; {suggest(value, _CHOICES)}")
    if key == "retries" and expect(value, int, where) < 0:
        raise TopologyError(f"{where}: must be 0 or more, not {value}")
    if key == "isolate" and type(value) is not bool:
        raise TopologyError(f"{where}: must be true or false, not {value!r}")
    if key == "timeout" and not (type(value) in (int, float) and 0 < value < math.inf):
        raise TopologyError(f"{where}: must be a number of seconds above 0, not {value!r}")
    return value


def _count_or_share(value: Any, where: str) -> int | float:
    is_percent = isinstance(value, str) and re.fullmatch(r" *\d*\.?\d+ *% *", value)
    number = float(value.replace("%", "")) / 100 if is_percent else value
    if (type(number) is int and number >= 0) or (type(number) is float and 0 <= number <= 1):
        return number
    raise TopologyError(f'{where}: must be a number of records, or a share such as 0.05 or "5%", not {value!r}')
