"""Removal of the server's file paths from the messages that clients receive. A path can reveal a user's name."""

import os
import re
from pathlib import Path

_descriptions: dict[str, str] = {}  # by path


def register_private_path(path: Path, description: str) -> None:
    """Make `hide_private_paths` replace `path` with `description`."""
    if path != path.parent:  # the root directory is a prefix of everything
        _descriptions[os.fspath(path)] = description


def hide_private_paths(message: str) -> str:
    for path in sorted(_descriptions, key=len, reverse=True):
        message = re.sub(rf"(?<![\w/\\]){re.escape(path)}(?![\w-])", _descriptions[path], message)
    return message
