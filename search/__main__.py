"""The `minbert-search` script, and `python -m search`. With no command, it lists them."""

import sys
from importlib import import_module

from model.errors import InputError, suggest
from model.version import __version__
from search import cli

COMMANDS = (
    "init",
    "run",
    "status",
    "trial",
    "ensemble",
    "predict",
    "evaluate",
    "report",
    "distill",
    "export",
    "fewshot",
    "labels",
    "suggest",
)


def main(argv: list[str] | None = None) -> int:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in COMMANDS:
        return int(import_module(f"search.{command}").main(arguments))
    if command == "--version":
        print(f"minbert-search {__version__}")
        return cli.DONE
    if command not in ("-h", "--help"):
        raise InputError(f"{command!r} is not a command. {suggest(command, COMMANDS)}")
    print("minbert-search: hyperparameter search for multi-task BERT\n")
    for command in COMMANDS:
        print(f"  python -m search.{command:<9} {import_module(f'search.{command}').__doc__}")
    print(
        "\n`minbert-search COMMAND` does the same. Each takes --help. To try it: python -m search.run spaces/demo.yaml"
    )
    return cli.DONE


def script() -> None:
    cli.exit_with(main)


if __name__ == "__main__":
    script()
