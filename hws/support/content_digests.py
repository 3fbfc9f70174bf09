"""Until the workflow's classes define `_digested_as` themselves."""

from typing import Any


class HasStandIn:
    def _digested_as(self: Any) -> object:
        return self.stand_in()
