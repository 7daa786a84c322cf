"""A MkDocs hook that makes pages of the README, CONTRIBUTING.md and CHANGELOG.md, which lie outside docs/."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

PAGES = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md", "CHANGELOG.md": "changelog.md"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the pages, with their links starting from docs/ in place of the repository's root."""
    for source, page in PAGES.items():
        text = Path(config.config_file_path).with_name(source).read_text()
        text = re.sub(r"(?<=\]\()[^)#]+", lambda link: PAGES.get(link[0], link[0].removeprefix("docs/")), text)
        files.append(File.generated(config, page, content=text))
    return files
