"""Add, clone or stop a trial of a search, even while it runs. Print a trial's output, or train it again here."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from model.errors import InputError
from search import cli

if TYPE_CHECKING:
    from search.storage.folder import SearchFolder


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("trial", __doc__, "clone 3 --set lr=3e-4 --name quick")
    add = parser.add_argument
    add("verb", choices=VERBS, help=" ".join(f"`{name}`: {verb.__doc__}" for name, verb in VERBS.items()))
    add("number", type=int, nargs="?", metavar="N", help="the trial's number")
    add("--name", help="the search's name (default: the latest)")
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="with add and clone, a value such as lr=3e-4 or TASK.pooling=cls; repeatable",
    )
    cli.add_import_argument(parser)
    cli.add_record_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_intermixed_args(argv)
    if args.set and args.verb not in ("add", "clone"):
        raise InputError(f"--set is for `add` and `clone`, and not for `{args.verb}`.")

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


def _add(folder: "SearchFolder", args: argparse.Namespace) -> None:
    """Queue a trial with the values of --set. The sampler draws the rest."""
    if args.number is not None:
        raise InputError(f"`add` takes no number. To start from trial {args.number}, use `clone`.")
    _queue(folder, args, like=None)


def _clone(folder: "SearchFolder", args: argparse.Namespace) -> None:
    """Queue a copy of it, with its seed and the changes of --set."""
    _queue(folder, args, like=_number(args))


def _queue(folder: "SearchFolder", args: argparse.Namespace, like: int | None) -> None:
    from model.utils.yaml_file import parse_yaml
    from search.storage.steering import add_trial

    values: dict[str, Any] = {}
    for change in args.set:
        key, equals, text = (part.strip() for part in change.partition("="))
        if not equals:
            raise InputError(f"--set {change}: write KEY=VALUE, such as lr=3e-4.")
        values[key] = parse_yaml(text, f"--set {key}")
    cli.run_imports(args)
    number = add_trial(folder, values, args.tracking_uri, like)
    when = "a worker is free" if folder.is_running else "you run the search again"
    print(f"Trial {number} of {folder.name} is queued. It starts when {when}.")


def _stop(folder: "SearchFolder", args: argparse.Namespace) -> None:
    """End it, keeping its best checkpoint so far."""
    from search.storage.steering import stop_trial

    stop_trial(folder, _number(args))
    when = "a few seconds" if folder.is_running else "a few seconds once you run the search again"
    print(f"Trial {args.number} of {folder.name} will stop after training for {when}.")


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


VERBS: dict[str, Callable[["SearchFolder", argparse.Namespace], None]] = {
    "add": _add,
    "clone": _clone,
    "stop": _stop,
    "logs": _logs,
    "rerun": _rerun,
}
"""Each one's docstring is its help."""

if __name__ == "__main__":
    cli.exit_with(main)
