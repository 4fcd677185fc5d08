"""On a worker: collects what a trial prints, and says in one line why it failed."""

import logging
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from types import FrameType
from typing import Any, TextIO, cast

from model.errors import InputError
from model.hardware.devices import is_device_error, is_out_of_memory
from model.training.trainer import TrainingFailed
from model.utils.user_code import REGISTERED
from search.utils.formatting import MOST_OUTPUT, clipped


class Output:
    """One trial's prints, warnings and log records."""

    def __init__(self) -> None:
        self._text = ""
        with warnings.catch_warnings():  # makes Python forget which warnings it showed for the trial before
            pass

    def add(self, text: str) -> None:
        self._text += text
        if len(self._text) > MOST_OUTPUT:
            self._text = clipped(self._text)

    def take(self) -> str:
        """What has come since the last call."""
        text = self._text
        self._text = ""
        return text

    @contextmanager
    def capturing(self) -> Iterator[None]:
        stdout, stderr = (cast(TextIO, _Copying(stream, self)) for stream in (sys.stdout, sys.stderr))
        handler = logging.StreamHandler(stderr)
        handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))
        level = logging.root.level
        logging.root.setLevel(min(level, logging.INFO))  # the user's own set-up of logging ran only on the driver
        logging.root.addHandler(handler)
        try:
            with redirect_stdout(stdout), redirect_stderr(stderr):
                yield
        finally:
            logging.root.removeHandler(handler)
            logging.root.setLevel(level)


class _Copying:
    """A stream that also adds to an `Output`. Ray's log thus has the last words of a worker that dies or hangs."""

    def __init__(self, stream: TextIO, output: Output) -> None:
        self._stream = stream
        self._output = output

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._output.add(text)
        return self._stream.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))


def describe_error(error: Exception) -> str:
    """The error in one line, with its place if it came from the user's code."""
    if isinstance(error, TrainingFailed | InputError):
        cause = str(error)
    else:
        kind = "out of memory" if is_out_of_memory(error) else type(error).__name__
        first_line = str(error).strip().partition("\n")[0]
        cause = f"{kind}: {first_line}"
    cause = cause[:500]
    if is_out_of_memory(error) or is_device_error(error):  # these surface at any line
        return cause
    frames = [*traceback.walk_tb(error.__traceback__)]
    if isinstance(error, InputError) and error.__cause__:  # a metric's error is wrapped
        frames += traceback.walk_tb(error.__cause__.__traceback__)
    for frame, line in reversed(frames):
        if _is_users(frame):
            # `without_users_words` goes by this ending.
            return f"{cause} ({Path(frame.f_code.co_filename).name}, line {line}, in {frame.f_code.co_name})"
    return cause


def _is_users(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    if any(package == component.module.partition(".")[0] for component in REGISTERED.values()):
        return True
    is_installed = {"site-packages", "dist-packages"} & set(Path(frame.f_code.co_filename).parts)
    return not is_installed and package not in ("model", "search", *sys.stdlib_module_names)
