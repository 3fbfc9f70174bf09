"""An instance's watermark: the least that any producer of any of its inputs has promised."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hws.scheduler.task import Task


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
        was_idle, self.idle = self.idle, least is None
        if least is None:
            if not was_idle:
                self.pass_on(None)
        elif self.time is None or least > self.time:
            self.time = least
            task.filter.on_watermark(least)

    def pass_on(self, time: Any) -> None:
        for outlets in self.task.ports.outlets.values():
            for outlet in outlets:
                outlet.send_watermark(time)
