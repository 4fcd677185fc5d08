"""An ensemble beside its members, in figures and in words."""

import os
import shlex
from pathlib import Path

from search.cli import import_flags
from search.cli.tables import new_console, new_table
from search.results.package import IMPORTS_VARIABLE
from search.results.selection import Ensemble
from search.results.wording import (
    baseline_beats,
    expectation,
    make_up,
    model_facts,
    score_rows,
    shot_rows,
    usage,
    verdict,
)


def print_ensemble(ensemble: Ensemble, folder: Path) -> None:
    console = new_console()
    header, *rows = score_rows(ensemble)
    if upset := baseline_beats(ensemble):
        console.print(f"{upset}\n", soft_wrap=True)
    console.print(f"Scores in the search {ensemble.search}, with 95% intervals:\n")
    console.print(new_table(header, rows))
    for task in ensemble.by_shots:
        header, *rows = shot_rows(ensemble, task)
        console.print()
        console.print(new_table(header, rows))
    notes = [make_up(ensemble), verdict(ensemble), expectation(ensemble), *model_facts(ensemble), f"Wrote {folder}"]
    console.print("\n" + "\n".join(notes), soft_wrap=True)


def print_next(
    ensemble: Ensemble, folder: Path, model_uri: str | None, tracking_uri: str | None, imports: list[str]
) -> None:
    report = ["search.report", "--name", ensemble.search]
    if tracking_uri:
        report += ["--tracking-uri", tracking_uri]
    commands = [usage(ensemble.tasks[0], str(folder)), f"python -m {shlex.join(report)}"]
    commands = [command + import_flags(imports) for command in commands]
    if model_uri:
        variables = {"MLFLOW_TRACKING_URI": tracking_uri, IMPORTS_VARIABLE: os.pathsep.join(imports)}
        prefix = "".join(f"{name}={shlex.quote(value)} " for name, value in variables.items() if value)
        commands.append(f"{prefix}mlflow models serve -m {model_uri} --env-manager local")
    print("\nNext:", *commands, sep="\n  ")
