"""Drives endless readers and live writers as the engine does."""

import logging
import pickle

import pytest

import hws
from hws import batches
from hws.io.formats import format_of, with_follower
from hws.topology.construct import construct
from hws.topology.model import Use
from hws.topology.registry import find_class, part


class Source:
    def __init__(self, use, saved=None, limits=None, **options):
        self.use, self.limits, self.options = use, limits, options
        context = {"log": logging.getLogger("source"), "stream": "feed", **(limits or {})}
        self.reader = construct(part("reader", with_follower({"use": use, **options}), "read"), **context)
        self.reader.plan()
        self.reader.start()
        if saved:
            self.reader.restore_state(pickle.loads(saved))
        self.items = self.reader.generate()

    def take(self, most=10**6):
        """What comes before the reader next waits."""
        records = []
        for _ in range(most):
            item = next(self.items, hws.Wait(0))
            if isinstance(item, hws.Wait):
                break
            records += batches.rows(item.data) if isinstance(item, hws.Batch) else item.items
        return records

    def stop(self):
        self.reader.stopping = True
        records = self.take()
        self.reader.finish()
        return records

    def checkpoint(self):
        """Returns a function that resumes from now."""
        saved = pickle.dumps(self.reader.save_state())
        return lambda: Source(self.use, saved, self.limits, **self.options)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Source


@pytest.fixture
def live(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    started = []

    def start(path, saved=None, context=None, **options):
        use = Use(find_class("writer", format_of(path)), {"path": path, **options}, "write")
        writer = construct(use, endless=True, resuming=saved is not None, **(context or {}))
        started.append(writer)
        writer.files()
        writer.start()
        if saved is not None:
            writer.restore_state(pickle.loads(saved))
        return writer

    yield start
    for writer in started:
        writer.discard()
