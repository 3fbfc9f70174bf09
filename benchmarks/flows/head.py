import sys
from pathlib import Path

import hws

first = hws.Topology("head").read(sys.argv[1]).head(5, ranks=2, quiet=True)
Path("answer.txt").write_text(str(first.to_pylist()))
