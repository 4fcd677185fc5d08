"""Turns a command's errors into messages and exit codes."""

import gc
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from model.errors import InputError
from search.cli.interrupts import Interrupts
from search.utils.errors import SearchError
from search.utils.process_state import library_settings
from search.utils.streams import Forgiving

DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def exit_with(main: Callable[[], int]) -> NoReturn:
    """Run a command, and end the process with its exit code."""
    # Imports and rows make millions of lasting objects, which the default threshold walks over and over.
    gc.set_threshold(200_000)
    try:
        # Left to their defaults, these signals would end the process before it deletes its drafts.
        with library_settings(), Interrupts([signal.SIGTERM, signal.SIGHUP]).listening():
            code = main()
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        Forgiving(sys.stdout).flush()
        code = INTERRUPTED
    except (InputError, SearchError, OSError) as error:
        print(f"error: {error}", file=Forgiving(sys.stderr))
        bad_path = isinstance(error, PermissionError | NotADirectoryError | IsADirectoryError | FileExistsError)
        code = BAD_INPUT if isinstance(error, InputError) or bad_path else FAILED
    except KeyboardInterrupt:
        print("Interrupted.", file=Forgiving(sys.stderr))
        code = INTERRUPTED
    gc.freeze()  # spares the exit a last walk
    sys.exit(code)
