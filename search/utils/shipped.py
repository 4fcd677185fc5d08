"""Finds what comes with the package: its spaces, its sample and its own code."""

from pathlib import Path

import model

_PACKAGE = Path(__file__).parents[1]
CODE_FOLDERS = (*model.__path__, str(_PACKAGE))
"""What a worker or a server needs a copy of to run this code."""


def here_or_shipped(given: str | Path) -> Path:
    """A path that the user gave. One under `spaces/` that isn't here means the file shipped with the package."""
    path = Path(given).expanduser()
    if path.exists() or path.parts[:1] != ("spaces",):
        return path
    return shipped(path)


def shipped(path: Path) -> Path:
    """`spaces/...` in an installed package or in a checkout. It is `path` itself if neither has the file."""
    return next((root / path for root in (_PACKAGE / "shipped", _PACKAGE.parent) if (root / path).exists()), path)


def in_this_installation(path: Path) -> Path:
    """A path into an earlier installation's `spaces/` means this installation's."""
    if path.exists() or "spaces" not in path.parts:
        return path
    last = max(index for index, part in enumerate(path.parts) if part == "spaces")
    ours = shipped(Path(*path.parts[last:]))
    return ours if ours.exists() else path
