"""Drives readers and writers as the engine does."""

import pickle
import pkgutil

import pytest

import hws
from hws import batches
from hws.io.formats import READERS, WRITERS, format_of
from hws.io.writing.sender import sender_for
from hws.migrations.reading import CountedItems


def build(table, path, instance=0, instances=1, use=None, limits=None, upstream=None, **options):
    kind = pkgutil.resolve_name(table[use or format_of(path)])
    part = kind.__new__(kind)
    vars(part).update(instance=instance, instances=instances, **(limits or {}))
    part.__init__(path=path, **options)
    return part if table is READERS else sender_for(part, instance=instance, instances=instances, upstream=upstream)


class Files:
    @staticmethod
    def readers(path, instances=1, **options):
        plan = pickle.dumps(build(READERS, path, 0, instances, **options).plan())
        readers = [build(READERS, path, number, instances, **options) for number in range(instances)]
        for reader in readers:
            reader.planned = pickle.loads(plan)
        return readers

    @staticmethod
    def position_of_0_2(**fields):
        position = CountedItems.__new__(CountedItems, 0, 0, 0)
        vars(position).update(fields, in_text_order=False, by_version_1=False)
        return position

    @staticmethod
    def rows_of(items):
        rows = []
        for item in items:
            if isinstance(item, hws.Batch):
                rows += batches.rows(item.data)
            else:
                rows += item.items if isinstance(item, hws.Records) else [item]
        return rows

    def items(self, path, instances=1, **options):
        return [item for reader in self.readers(path, instances, **options) for item in reader.generate()]

    def read(self, path, instances=1, **options):
        return self.rows_of(self.items(path, instances, **options))

    @staticmethod
    def writer(path, **options):
        return build(WRITERS, path, **options)

    def write(self, path, *chunks, **options):
        """Each chunk is a list of records or a batch."""
        writer = self.writer(path, **options)
        writer.files()
        writer.start()
        try:
            for chunk in chunks:
                (writer.send_records if isinstance(chunk, list) else writer.send_batch)(chunk)
            writer.finish()
        except hws.InputError:
            writer.discard()
            raise
        writer.commit()
        return path


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Files()
