"""For `--profile`: a profiler for each filter on each rank, and one file for each filter in the end."""

import marshal
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hws.channels.link import Link

_NO_CALLS: Any = (0, 0, 0, 0, {})


class Profiles:
    def __init__(self, folder: Path) -> None:
        import cProfile

        self.folder = folder
        self.by_filter: defaultdict[str, cProfile.Profile] = defaultdict(cProfile.Profile)

    def write(self, link: Link) -> None:
        """Collective."""
        import pstats

        for profiler in self.by_filter.values():
            profiler.create_stats()
        merged: defaultdict[str, dict[Any, Any]] = defaultdict(dict)
        for some in link.gather({name: profiler.stats for name, profiler in self.by_filter.items()}):
            for name, stats in some.items():
                total = merged[name]
                for function, figures in stats.items():
                    total[function] = pstats.add_func_stats(total.get(function, _NO_CALLS), figures)  # type: ignore[attr-defined]
        for name, stats in merged.items():
            self.folder.mkdir(exist_ok=True)
            (self.folder / f"{quote(name, safe=' >#()')}.prof").write_bytes(marshal.dumps(stats))
