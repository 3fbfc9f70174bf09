"""Word count, one record at a time."""

import hws


class Split(hws.Filter):
    def process(self, port: str, line: str) -> None:
        for word in line.split():
            self.send((word, 1))


class Add(hws.Filter):
    partitioned_by = {"in": 0}  # Equal words must meet at one instance. hws refuses a route that would part them.

    def start(self) -> None:
        self.totals: dict[str, int] = {}

    def process(self, port: str, record: tuple[str, int]) -> None:
        word, count = record
        self.totals[word] = self.totals.get(word, 0) + count

    def finish(self) -> None:
        for item in self.totals.items():
            self.send(item)


# In your own filters, the decorator goes on the class itself.
@hws.compiled
class CompiledSplit(Split):
    pass


@hws.compiled
class CompiledAdd(Add):
    pass
