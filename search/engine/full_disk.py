"""Tells a full disk from other errors, which each library reports in its own way."""

import os
import re
import shutil
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from model.errors import InputError
from search.storage.folder import SearchFolder
from search.utils.errors import SearchError

_FULL_DISK = re.compile("No space left on device|Disk quota exceeded|disk is full")
_NO_ROOM_BYTES = 100_000


@contextmanager
def explaining_a_full_disk(folder: SearchFolder) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failure = "".join(traceback.format_exception(error))
        # A failed write takes its draft with it, and so may leave room. SQLite may say only that it can't open a file.
        is_ours = _FULL_DISK.search(failure) and str(folder.path) in str(
            getattr(error, "filename", None) or folder.path
        )
        if not has_no_room(folder) and (isinstance(error, InputError) or not is_ours):
            raise
        raise SearchError(
            f"The disk that holds {folder.path} is full. Finished trials are safe. "
            "Free some space, then run the same command again."
        ) from error


def has_no_room(folder: SearchFolder) -> bool:
    return os.access(folder.path, os.W_OK) and shutil.disk_usage(folder.path).free < _NO_ROOM_BYTES
