"""The result of a search, on stdout."""

import shlex
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rich.table import Table

from model.objectives.metrics import normalised_score, with_means
from model.tasks import Task
from model.tasks.base import OVERALL_SCORES
from search.cli import import_flags
from search.cli.tables import new_console, new_table, score_table
from search.results.wording import baseline_wins
from search.space.file import named_rule
from search.space.inputs import Inputs
from search.storage.tracking import check_address, is_server, without_password
from search.trials.finalists import standings, total_trials
from search.trials.record import TrialRecord, ranked
from search.utils.formatting import listed_scores, score_headers, shown_scores, shown_setting

_SHOWN = 10


def print_summary(
    inputs: Inputs,
    records: Sequence[TrialRecord],
    name: str,
    tracking_uri: str | None,
    runs_dir: Path,
    imports: Sequence[str] = (),
    baselines: Sequence[TrialRecord] = (),
    gains: Sequence[str] = (),
    time_is_up: bool = False,
    runs_page: str | None = None,
) -> None:
    """`baselines` come best first, `gains` are sentences, and `runs_page` is MLflow's table of the trials."""
    console = new_console()

    def say(text: str = "") -> None:
        console.print(text, soft_wrap=True)

    counts = Counter(record.status for record in records if record.is_over)
    left = 0 if time_is_up else total_trials(records, inputs) - counts.total()
    best = ranked(records)
    if best and (upset := baseline_wins(inputs.tasks, baselines, "the best trial", best[0].scores)):
        say(f"{upset}\n")
    parts = [f"{count} {status}" for status, count in counts.items()] + ([f"{left} still to run"] if left else [])
    say(f"Search {name}: {', '.join(parts)}.{' Scores are on dev.' * bool(best)}\n")
    if best and inputs.plan.is_ablation:
        console.print(ablation_table(records, inputs.tasks, inputs.baselines))
        for each in baselines:
            say(f"Baseline, {each.label}: {listed_scores(inputs.tasks, each.scores)}")
        say(f"\nTrial {best[0].number} is the best ({best[0].row}): {_settings(inputs, best[0])}")
    elif best:
        rows = [
            (
                [str(record.number), record.status, f"{record.best.step}/{record.steps}"],
                shown_scores(record.best.scores, record.untrained),
            )
            for record in best[:_SHOWN]
            if record.best
        ]
        rows += [([each.label, "baseline", ""], shown_scores(each.scores)) for each in baselines]
        console.print(score_table(["trial", "state", "best step"], rows, inputs.tasks, inputs.baselines))
        say(f"\nTrial {best[0].number}: {_settings(inputs, best[0])}")
        assert best[0].best
        for task, floor in zip(inputs.tasks, inputs.baselines.values(), strict=True):
            is_no_better = normalised_score(task, best[0].best.scores[task.name]) <= normalised_score(task, floor)
            if is_no_better and task.name not in best[0].untrained:
                say(f"On {task.name} it does no better than the baseline, which ignores the text.")
    else:
        say("No trial has a score yet.")

    for record in best[:_SHOWN]:
        if record.error:
            say(f"Trial {record.number} keeps its best checkpoint from before an error: {record.error}")

    if finalists := standings(records):
        say("\nFinalists, by their mean over new seeds:\n")
        means = [
            ([str(each.source.number), str(len(each.reruns))], shown_scores(each.scores, each.source.untrained))
            for each in finalists
        ]
        console.print(score_table(["from trial", "new seeds"], means, inputs.tasks, inputs.baselines))
        winner = finalists[0].source
        say(f"\nThe best configuration is that of trial {winner.number}: {_settings(inputs, winner)}")

    if gains:
        say("\n" + "\n".join(gains))
    if time_is_up:
        say(f"\nIts time is up. Run the same command to search for another {inputs.space.search.time}.")
    if left:
        say("\nThe search is paused. Run the same command to resume it.")
    if best:
        if runs_page:
            say(f"\nThe trials in MLflow{', once `mlflow ui` is running' * (not _is_server(tracking_uri))}:")
            say(f"  {runs_page}")
        say("\nNext:")
        rule = ["--top", str(min(3, inputs.space.search.keep, len(best)))]
        if any(record.untrained for record in best):
            rule.append("--per-task")
        if named_rule(inputs.space.content):
            rule = []
        commands = "\n  ".join(_next_commands(name, tracking_uri, runs_dir, rule))
        say(f"  {commands}{import_flags([*inputs.space.imports, *imports])}")


def _settings(inputs: Inputs, record: TrialRecord) -> str:
    searched = inputs.varying_keys()
    shown = [f"{key}={shown_setting(value)}" for key, value in record.settings.items() if key in searched]
    return ", ".join(shown) or "no setting was searched."


def _next_commands(name: str, tracking_uri: str | None, runs_dir: Path, rule: list[str]) -> list[str]:
    ensemble = ["python", "-m", "search.ensemble", *rule, "--name", name]
    ui = "mlflow ui"
    if tracking_uri:
        uri = without_password(tracking_uri)
        ensemble += ["--tracking-uri", uri]
        ui += f" --backend-store-uri {shlex.quote(uri)}"
    if runs_dir != Path("runs"):
        ensemble += ["--runs-dir", str(runs_dir)]
    return [ui] * (not _is_server(tracking_uri)) + [shlex.join(ensemble)]


def _is_server(tracking_uri: str | None) -> bool:
    return is_server(check_address(tracking_uri) or "")


def ablation_table(records: Iterable[TrialRecord], tasks: Sequence[Task], baselines: Mapping[str, float]) -> Table:
    """A row per configuration, with its scores over the seeds that have ended, and a last row for the baseline."""
    names = score_headers(tasks) | ({name: name for name in OVERALL_SCORES} if tasks[1:] else {})
    rows: dict[str, list[TrialRecord]] = {}
    for record in records:
        rows.setdefault(str(record.row), []).append(record)
    cells = []
    for row, trials in rows.items():
        scores = [trial.best.scores for trial in trials if trial.is_over and trial.best]
        seeds = str(len(scores)) if len(scores) == len(trials) else f"{len(scores)} of {len(trials)}"
        spreads = {name: _spread([each[name] for each in scores]) for name in names}
        spreads |= {name: f"{spreads[name]} untrained" for name in trials[0].untrained if scores}
        cells.append([row, seeds, *spreads.values()])
    floor = with_means(tasks, baselines)
    return new_table(
        ["row", "seeds", *names.values()], [*cells, ["baseline", "", *(_spread([floor[name]]) for name in names)]]
    )


def _spread(values: list[float]) -> str:
    """The mean and the sample standard deviation.

    >>> _spread([0.5, 0.6, 0.7]), _spread([0.5])
    ('0.6000 ± 0.1000', '0.5000')
    """
    if len(values) < 2:
        return "".join(f"{value:.4f}" for value in values)
    return f"{statistics.mean(values):.4f} ± {statistics.stdev(values):.4f}"
