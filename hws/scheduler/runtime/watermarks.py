"""An instance's watermark: the least that any producer of any of its inputs has promised."""

from collections.abc import Callable
from typing import Any

from hws.scheduler.runtime.feed import Feed


class Watermark:
    def __init__(self, on_growth: Callable[[Any], None], on_idle: Callable[[], None]) -> None:
        self.on_growth = on_growth
        self.on_idle = on_idle
        self.time: Any = None
        #: Some producer has sent a watermark. Until one does, an ended producer means nothing here.
        self.is_in_use = False
        self.is_idle = False

    def update(self, feeds: list[Feed], was_sent: bool) -> None:
        self.is_in_use = self.is_in_use or was_sent
        if not self.is_in_use:
            return
        # A cycle's own watermark would only come back to hold it up.
        feeds = [feed for feed in feeds if not (feed.has_ended or feed.stream.feedback)]
        if not feeds or any(len(feed.marks) < feed.marks_expected for feed in feeds):
            return
        least = min((mark for feed in feeds for mark in feed.marks.values() if mark is not None), default=None)
        # A filter whose producers have all ended is not idle: it may still send, as from finish().
        was_idle, self.is_idle = self.is_idle, least is None and any(feed.idle_producers for feed in feeds)
        has_grown = least is not None and (self.time is None or least > self.time)
        if not (has_grown or (self.is_idle and not was_idle)):
            return
        for feed in feeds:
            feed.decoders.flush()
        if has_grown:
            self.time = least
            self.on_growth(least)
        else:
            self.on_idle()

    def save(self) -> tuple[Any, bool, bool]:
        return self.time, self.is_in_use, self.is_idle

    def restore(self, saved: tuple[Any, bool, bool]) -> None:
        self.time, self.is_in_use, self.is_idle = saved
