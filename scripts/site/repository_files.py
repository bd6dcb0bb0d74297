"""A MkDocs hook that gives a page to each file outside docs/ that the manual links to.

The links are written to work in a clone. The site has no repository address to send them to.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[)#])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    wanted = [ROOT / "CHANGELOG.md"]

    def relink(text: str, source: Path) -> str:
        def moved(link: re.Match[str]) -> str:
            target = (source.parent / link[0]).resolve()
            if not (target.is_file() and target.is_relative_to(ROOT)):
                return link[0]  # for MkDocs to report
            if not target.is_relative_to(DOCS) and target not in wanted:
                wanted.append(target)
            return Path(os.path.relpath(place_of(target), place_of(source).parent)).as_posix()

        return LINK.sub(moved, text)

    for page in files.documentation_pages():
        page.content_string = relink(page.content_string, DOCS / page.src_uri)
    for source in wanted:
        text = source.read_text(encoding="utf-8")
        content = relink(text, source) if source.suffix == ".md" else listing(source, text)
        files.append(File.generated(config, place_of(source).as_posix(), content=content))
    return files


def place_of(source: Path) -> Path:
    """Where a file of the repository stands among the site's pages."""
    if source.is_relative_to(DOCS):
        return source.relative_to(DOCS)
    return Path("repository", f"{source.relative_to(ROOT)}".removesuffix(".md") + ".md")


def listing(source: Path, text: str) -> str:
    unsearched, fence = "---\nsearch: {exclude: true}\n---", "`" * 8
    title = source.relative_to(ROOT).as_posix()
    return f"{unsearched}\n# `{title}`\n\n{fence}{source.suffix[1:]}\n{text}{fence}\n"
