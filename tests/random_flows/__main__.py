"""`python -m random_flows FIRST COUNT` checks so many seeds, and shows each that fails."""

import argparse
import os
import sys
import tempfile

from random_flows.jobs import check

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("first", type=int)
parser.add_argument("count", type=int)
parser.add_argument("--earlier-release", action="store_true", help="leave out the thresholds that the code lacks")
options = parser.parse_args()
flows = failures = 0
for seed in range(options.first, options.first + options.count):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            flows += check(seed, not options.earlier_release)
        except AssertionError as error:
            failures += 1
            print(f"FAILED {error}\n", flush=True)
        os.chdir("/")
print(f"{options.count} jobs: {flows} flows were right, and {failures} jobs failed")
sys.exit(bool(failures))
