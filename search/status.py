"""List searches with their state, best score, cost and disk use. Show or delete one."""

import argparse
import json
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from model.errors import InputError
from search import cli
from search.utils.formatting import format_size

if TYPE_CHECKING:
    from search.storage.folder import SearchFolder

_WATCH_SECONDS = 3.0


def arguments() -> argparse.ArgumentParser:
    parser = cli.new_parser("status", __doc__, "--name quick --watch")
    parser.add_argument("--name", help="show this search's trials (default: list all searches)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print JSON: a list of searches, or with --name one object")
    add("--watch", action="store_true", help="keep the display up to date until no search shown is running")
    add("--delete", action="store_true", help="delete the search --name: its folder and its MLflow runs")
    parser.add_argument("--yes", action="store_true", help="with --delete, don't ask first")
    cli.add_record_arguments(parser)
    return parser


def main(argv: list[str] | None = None) -> int:
    args = arguments().parse_args(argv)
    if args.delete and args.name is None:
        raise InputError("--delete needs the --name of the search.")

    from rich.console import Group
    from rich.live import Live

    from search.cli.status import list_searches, show_search
    from search.cli.tables import new_console
    from search.storage.overview import find_folder, read_overview, search_folders

    if args.name is None:
        folders = list(search_folders(args.runs_dir).values())
    else:
        folders = [find_folder(args.runs_dir, args.name)]
    if args.delete:
        return _delete(folders[0], args)
    searches = [read_overview(folder) for folder in folders]

    def display() -> Group:
        return list_searches(searches) if args.name is None else show_search(searches[0])

    if args.json and args.name is None:
        print(json.dumps([search.summary() for search in searches]))
    elif args.json:
        print(json.dumps(searches[0].summary(with_trials=True)))
    elif not searches:
        print(f"There is no search in {args.runs_dir}. `python -m search.init FILE` sets one up.")
    else:
        with Live(console=new_console(), auto_refresh=False, transient=True) as live:
            while args.watch and any(search.state == "running" for search in searches):
                live.update(display(), refresh=True)
                time.sleep(_WATCH_SECONDS)
                searches = [read_overview(folder) for folder in folders]
        new_console().print(display())
    if searches:
        _follow_moves(args.tracking_uri)
    return cli.DONE


def _follow_moves(tracking_uri: str | None) -> None:
    """MLflow's UI finds a moved folder's artifacts only once their paths are rewritten."""
    from search.storage.tracking import Tracking, mlflow_settings

    sys.stdout.flush()  # MLflow takes seconds to open
    with suppress(InputError, cli.SearchError), mlflow_settings():  # the list needs no MLflow
        Tracking(tracking_uri, create=False).follow_moves()


def _delete(folder: "SearchFolder", args: argparse.Namespace) -> int:
    from model.utils.files import remove
    from search.storage.overview import read_overview
    from search.storage.tracking import Tracking, mlflow_settings

    size = format_size(read_overview(folder).disk_bytes)
    if not args.yes:
        if not sys.stdin.isatty():
            raise InputError(f"--delete would remove {folder.path} ({size}), with any model in it. Add --yes to do so.")
        question = f"Delete {folder.path} ({size}), with any model in it, and the search's MLflow runs? [y/N]"
        print(question, file=sys.stderr)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            print("Nothing was deleted.")
            return cli.DONE
    if folder.is_running:
        raise InputError(f"The search {folder.name!r} is running. Stop it with Ctrl-C first.")
    remains = None
    with folder.locked(), mlflow_settings():
        if folder.published.exists():  # MLflow goes first, so that a failure there leaves the search whole
            tracking = Tracking(args.tracking_uri, create=False)
            remains = tracking.delete_search(folder.name, folder.manifest["id"], folder.path)
        remove(folder.path)
    print(f"Deleted {folder.path} ({size}) and its MLflow runs.")
    if remains:
        print(f"Its weights in {remains} remain. Remove them there, or with `mlflow gc`, if no copy needs them.")
    return cli.DONE


if __name__ == "__main__":
    cli.exit_with(main)
