"""Look into one trial of a search: print its output, or train it again in this process."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING

from model.errors import InputError
from search import cli

if TYPE_CHECKING:
    from search.storage.folder import SearchFolder


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("trial", __doc__, "logs 3 --name quick")
    add = parser.add_argument
    add("verb", choices=VERBS, help=" ".join(f"`{name}`: {verb.__doc__}" for name, verb in VERBS.items()))
    add("number", type=int, nargs="?", metavar="N", help="the trial's number")
    add("--name", help="the search's name (default: the latest)")
    cli.add_import_argument(parser)
    cli.add_record_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_intermixed_args(argv)

    from search.storage.overview import find_folder, search_folders

    names = list(search_folders(args.runs_dir)) if args.name is None else [args.name]
    if not names:
        raise InputError(f"There is no search in {args.runs_dir}. Run this where the search ran, or give --runs-dir.")
    VERBS[args.verb](find_folder(args.runs_dir, names[-1]), args)
    return cli.DONE


def _number(args: argparse.Namespace) -> int:
    if args.number is None:
        raise InputError(f"Give the trial's number, as in `python -m search.trial {args.verb} 3`.")
    return int(args.number)


def _logs(folder: "SearchFolder", args: argparse.Namespace) -> None:
    """Print its output and traceback."""
    from search.results.debugging import trial_output

    print(trial_output(folder, _number(args)), end="")


def _rerun(folder: "SearchFolder", args: argparse.Namespace) -> None:
    """Train it again with no Ray, where a debugger works, and compare the scores."""
    from search.results.rerun import Rerun

    cli.run_imports(args)
    rerun = Rerun(folder, _number(args), args.tracking_uri)
    with cli.showing_tracebacks():
        scores = rerun.train()
    print(rerun.comparison(scores))


VERBS: dict[str, Callable[["SearchFolder", argparse.Namespace], None]] = {"logs": _logs, "rerun": _rerun}
"""Each one's docstring is its help."""

if __name__ == "__main__":
    cli.exit_with(main)
