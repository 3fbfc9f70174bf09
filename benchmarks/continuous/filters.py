"""The filters of the continuous benchmarks."""

from typing import Any

import hws


class Pass(hws.Filter):
    def process(self, port: str, record: Any) -> None:
        self.send(record)


class Parse(hws.Filter):
    def process(self, port: str, line: str) -> None:
        time, key = line.split(",")
        self.send((key, float(time)))
