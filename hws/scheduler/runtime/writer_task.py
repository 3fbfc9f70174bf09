"""The task of a writer. Its output takes its final name only if the whole job succeeds."""

from typing import Any

from hws.io.writing.hints import Hints
from hws.parts import Sender
from hws.scheduler.plan.file_ends import Sink
from hws.scheduler.runtime.context import Context
from hws.scheduler.runtime.task import Phase, Task
from hws.topology.construct import construct


class WriterTask(Task):
    filter: Sink

    def __init__(self, context: Context, name: str, instance: int) -> None:
        super().__init__(context, name, instance)
        (stream,) = context.plan.into[name]
        assert stream.spec.write
        self._stream = stream.spec.name
        self._has_pooled_schemas = self._is_committed = False
        self.writer: Sender = construct(
            stream.spec.write,
            **stream.names,
            instance=instance,
            instances=self.filter.instances,
            endless=context.plan.scan.writers[stream.spec.write.where].endless,
            resuming=self.key in context.resuming,
            upstream=self._find_hints,
            memory=context.memory,
        )
        self._sender = context.journal(self.key, self.writer) if context.journal else self.writer
        self.filter.connect(self._sender)

    def written_schema(self) -> Any:
        """Once the ranks have pooled the schemas that they saw."""
        self._has_pooled_schemas = True
        return self.writer.written_schema()

    def commit(self) -> None:
        self._sender.commit()
        self._is_committed = True

    def abort(self) -> None:
        if not self._is_committed:
            self.scope.enter()
            self._sender.discard()

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        if self._phase is Phase.HALTED:
            self._sender.finish()

    def _filter_matters(self) -> bool:
        """Even when it has finished, since its file is made anew."""
        return True

    def _flush(self, now: float, *, is_idle: bool) -> None:
        self._sender.flush()
        super()._flush(now, is_idle=is_idle)

    def _find_hints(self, only_planned: bool = False) -> Hints:
        """Until the ranks have pooled them, the schemas that one has seen depend on where the instances run."""
        only_planned = only_planned and not self._has_pooled_schemas
        return self.context.seen_schemas.hints(self.context.plan, self._stream, only_planned)
