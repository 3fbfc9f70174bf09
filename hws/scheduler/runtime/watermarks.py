"""An instance's watermark: the least that any producer of any of its inputs has promised."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hws.scheduler.runtime.task import Task


class Watermark:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.time: Any = None
        #: Some producer sends watermarks. Until one does, an ended producer means nothing here.
        self.in_use = False
        self.idle = False

    def update(self) -> None:
        task = self.task
        if not self.in_use or task.halting:
            return
        # A cycle's own watermark would only come back to hold it up.
        feeds = [feed for feed in task.feeds if not (feed.finished or feed.stream.feedback)]
        if not feeds or any(len(feed.marks) < feed.marks_expected for feed in feeds):
            return
        least = min((mark for feed in feeds for mark in feed.marks.values() if mark is not None), default=None)
        # A filter whose producers have all ended is not idle: it may still send, as from finish().
        was_idle, self.idle = self.idle, least is None and any(feed.idle_producers for feed in feeds)
        grew = least is not None and (self.time is None or least > self.time)
        if not (grew or (self.idle and not was_idle)):
            return
        for feed in feeds:
            feed.decoders.flush()
        if not grew:
            self.pass_on(None)
        elif not task.halting:
            self.time = least
            task.filter.on_watermark(least)

    def pass_on(self, time: Any) -> None:
        for outlets in self.task.ports.outlets.values():
            for outlet in outlets:
                outlet.send_watermark(time)
