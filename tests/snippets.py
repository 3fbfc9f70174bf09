"""Runs a page of the manual as a reader would.

A block that begins with a comment naming a file is that file. A block of `sh` is run, and a block of `text` after it
holds lines that it must print, in that order.
"""

import re

from launching import ROOT, wait


def run_page(job, page, prefix=(), env=None):
    """Returns how many blocks there were."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    printed = ""
    for language, text in blocks:
        if language == "sh":
            done = wait(job.start_words([*prefix, "bash", "-ec", text], env))
            assert done.returncode == 0, text + done.stderr
            printed = done.stdout
        elif language == "text":
            lines = iter(printed.splitlines())
            assert all(line in lines for line in text.splitlines()), printed
        else:
            name = re.match(r"# (\w+\.\w+)\n", text)
            assert name, f"this block of {page} would not be run:\n{text}"
            job.write(name[1], text)
    return len(blocks)
