"""Cuts time into panes, the longest that every window is made of. Window n begins at pane n * stride."""

from __future__ import annotations

from fractions import Fraction

import hws

MOST_OVERLAP = 100_000


class Grid:
    """Where panes and windows lie. Edges are exact multiples of the decimal sizes that the user wrote."""

    def __init__(self, size: float, slide: float) -> None:
        length, step = Fraction(str(size)), Fraction(str(slide))
        if length / step > MOST_OVERLAP:
            raise hws.InputError(f"size may be at most {MOST_OVERLAP} times slide")
        #: A window has `span` panes, and the next begins `stride` panes later.
        self.span, self.stride = (length / step).as_integer_ratio()
        #: A pane lasts `top / bottom` seconds.
        self.top, self.bottom = (length / self.span).as_integer_ratio()

    def edge(self, pane: int) -> float:
        return pane * self.top if self.bottom == 1 else pane * self.top / self.bottom

    def pane_at(self, time: float) -> int:
        numerator, denominator = time.as_integer_ratio() if isinstance(time, float) else (time, 1)
        pane = numerator * self.bottom // (denominator * self.top)
        # The float 0.3 is a little less than three tenths, and yet belongs to the pane that begins there.
        return pane + 1 if time >= self.edge(pane + 1) else pane

    def first_window(self, pane: int) -> int:
        """The first window that ends after the pane begins."""
        return (pane - self.span) // self.stride + 1

    def panes(self, window: int) -> range:
        return range(window * self.stride, window * self.stride + self.span)
