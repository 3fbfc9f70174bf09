"""What MkDocs adds to the manual's files: the pages of methods and options, which are read off the code."""

import itertools
import os
import re
from collections.abc import Iterable

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from hws.commands.help import Entry, entries


def on_files(files: Files, config: MkDocsConfig) -> Files:
    known = list(entries())
    methods = [entry for entry in known if entry.kind.endswith(("method", "function"))]
    parts = [entry for entry in known if entry not in methods]
    files.append(File.generated(config, "reference/methods.md", content=_page("All methods", methods)))
    files.append(File.generated(config, "reference/options.md", content=_page("All parts and their options", parts)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """A link to a file of the project that is not on the site becomes that file's path."""
    root = os.path.dirname(config.docs_dir)

    def replace(link: re.Match[str]) -> str:
        path = os.path.normpath(os.path.join("docs", os.path.dirname(page.file.src_uri), link[2]))
        if path.startswith("docs/"):
            return link[0]
        if not os.path.exists(os.path.join(root, path)):
            raise PluginError(f"{page.file.src_uri} links to {path}, which does not exist")
        return f"{link[1]} (`{path}`)"

    return re.sub(r"\[([^\]]+)\]\((\.\./[^)#]+)[^)]*\)", replace, markdown)


def _page(title: str, described: Iterable[Entry]) -> str:
    paragraphs = [f"# {title}", "`hws help NAME` prints any of these."]
    for kind, group in itertools.groupby(described, lambda entry: entry.kind):
        paragraphs.append(f"## {kind[0].upper()}{kind[1:]}s")
        for entry in group:
            paragraphs += [f"### `{entry.name}`", entry.about, ", ".join(f"`{it}`" for it in entry.options)]
    return "\n\n".join(filter(None, paragraphs))
