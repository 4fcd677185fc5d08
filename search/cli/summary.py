"""What is printed about a search's result: its trials, its ensemble, and the student distilled from that."""

import logging
import os
import shlex
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Sized
from pathlib import Path

from rich.table import Table

from model.objectives.metrics import normalised_score, with_means
from model.tasks.base import OVERALL_SCORES, Task
from model.tasks_file.task_data import TaskData
from model.wording import counted
from search.cli import import_flags
from search.cli.tables import new_console, new_table, score_table
from search.results.chosen import Ensemble
from search.results.distillation import DevMeasurement
from search.results.package import IMPORTS_VARIABLE
from search.results.wording import (
    baseline_beats,
    baseline_wins,
    expectation,
    front_heading,
    front_rows,
    make_up,
    mean_covers,
    model_facts,
    score_rows,
    shot_rows,
    usage,
    verdict,
)
from search.space.inputs import Inputs
from search.storage.tracking import check_address, is_server, without_password
from search.trials.candidates import Baseline
from search.trials.finalists import standings, total_trials
from search.trials.objectives import Objectives
from search.trials.range_ends import range_advice, searched_ranges
from search.trials.record import TrialRecord, ranked
from search.trials.usage import usage_of
from search.utils.formatting import listed_scores, score_headers, shown_scores, shown_setting

_SHOWN = 10
logger = logging.getLogger(__name__)


def print_summary(
    inputs: Inputs,
    records: Sequence[TrialRecord],
    name: str,
    tracking_uri: str | None,
    runs_dir: Path,
    imports: Sequence[str] = (),
    baselines: Sequence[Baseline] = (),
    gains: Sequence[str] = (),
    time_is_up: bool = False,
    is_out_of_patience: bool = False,
    runs_page: str | None = None,
) -> None:
    """`baselines` come best first, `gains` are sentences, and `runs_page` is MLflow's table of the trials."""
    counts = Counter(record.status for record in records if record.is_over)
    left = 0 if time_is_up or is_out_of_patience else total_trials(records, inputs) - counts.total()
    best = ranked(records)
    if best and (upset := baseline_wins(inputs.tasks, baselines, "the best trial", best[0].scores)):
        _say(f"{upset}\n")
    states = [f"{count} {status}" for status, count in counts.items()]
    if left:
        states.append(f"{left} still to run")
    headline = f"Search {name}: {', '.join(states)}."
    if best:
        _say(" ".join([headline, "Scores are on dev.", *mean_covers(inputs.tasks)]) + "\n")
        _print_scores(inputs, records, baselines)
    else:
        _say(f"{headline}\n\nNo trial has a score yet.")
    _print_finalists(inputs, records)
    _print_front(inputs, records)
    if gains:
        _say("\n" + "\n".join(gains))
    if advice := range_advice(searched_ranges(inputs), records):
        _say("\n" + "\n".join(advice))
    _say(f"\n{usage_of(records)}")
    if time_is_up and len(records) <= len(inputs.encoders):
        runs = "one run" if len(records) == 1 else "one run of each encoder"
        _say(f"\nThe time bought {runs}, so no setting was searched.")
    if time_is_up:
        _say(f"\nIts time is up. Run the same command to search for another {inputs.space.search.time}.")
    if is_out_of_patience:
        last = counted(inputs.space.search.patience or 0, "trial")
        _say(f"\nIt has ended after {last} in a row gained nothing. To go on, raise search.patience.")
    if left:
        _say("\nThe search is paused. Run the same command to resume it.")
    if not best:
        return
    if runs_page:
        condition = "" if _is_server(tracking_uri) else ", once `mlflow ui` is running"
        _say(f"\nThe trials in MLflow{condition}:\n  {runs_page}")
    commands = "\n  ".join(_next_commands(name, tracking_uri, runs_dir))
    _say(f"\nNext:\n  {commands}{import_flags([*inputs.space.imports, *imports])}")


def _say(text: str) -> None:
    new_console().print(text, soft_wrap=True)


def _print_scores(inputs: Inputs, records: Sequence[TrialRecord], baselines: Sequence[Baseline]) -> None:
    """The table of an ablation or of the best trials, and the winner's settings. Some trial must have a score."""
    best = ranked(records)[:_SHOWN]
    winner = best[0]
    if inputs.plan.is_ablation:
        new_console().print(_ablation_table(records, inputs.tasks, inputs.baselines))
        for baseline in baselines:
            _say(f"Baseline, {baseline.label}: {listed_scores(inputs.tasks, baseline.scores)}")
        _say(f"\nTrial {winner.number} is the best ({winner.row}): {_settings(inputs, winner)}")
    else:
        rows = []
        for record in best:
            assert record.best
            cells = [str(record.number), record.status, f"{record.best.step}/{record.steps}"]
            rows.append((cells, shown_scores(record.scores, record.untrained)))
        rows += [([baseline.label, "baseline", ""], shown_scores(baseline.scores)) for baseline in baselines]
        new_console().print(score_table(["trial", "state", "best step"], rows, inputs.tasks, inputs.baselines))
        _say(f"\nTrial {winner.number}: {_settings(inputs, winner)}")
        for task, floor in zip(inputs.tasks, inputs.baselines.values(), strict=True):
            is_no_better = normalised_score(task, winner.scores[task.name]) <= normalised_score(task, floor)
            if is_no_better and task.name not in winner.untrained:
                _say(f"On {task.name} it does no better than the baseline, which ignores the text.")
    for record in best:
        if record.error:
            _say(f"Trial {record.number} keeps its best checkpoint from before an error: {record.error}")


def _print_finalists(inputs: Inputs, records: Sequence[TrialRecord]) -> None:
    finalists = standings(records)
    if not finalists:
        return
    rows = []
    for finalist in finalists:
        cells = [str(finalist.source.number), str(len(finalist.reruns))]
        rows.append((cells, shown_scores(finalist.scores, finalist.source.untrained)))
    _say("\nFinalists, by their mean over new seeds:\n")
    new_console().print(score_table(["from trial", "new seeds"], rows, inputs.tasks, inputs.baselines))
    winner = finalists[0].source
    _say(f"\nThe best configuration is that of trial {winner.number}: {_settings(inputs, winner)}")


def _print_front(inputs: Inputs, records: Sequence[TrialRecord]) -> None:
    objectives = Objectives(inputs.space.search.objectives, inputs.tasks)
    if front := objectives.front(records):
        header, *rows = front_rows(front, inputs.tasks)
        _say(f"\n{front_heading(objectives)}\n")
        new_console().print(new_table(header, rows))


def _settings(inputs: Inputs, record: TrialRecord) -> str:
    searched = inputs.varying_keys()
    shown = [f"{key}={shown_setting(value)}" for key, value in record.settings.items() if key in searched]
    return ", ".join(shown) or "no setting was searched."


def _next_commands(name: str, tracking_uri: str | None, runs_dir: Path) -> list[str]:
    ensemble = ["python", "-m", "search.ensemble", "--name", name]
    ui = "mlflow ui"
    if tracking_uri:
        uri = without_password(tracking_uri)
        ensemble += ["--tracking-uri", uri]
        ui += f" --backend-store-uri {shlex.quote(uri)}"
    if runs_dir != Path("runs"):
        ensemble += ["--runs-dir", str(runs_dir)]
    return [shlex.join(ensemble)] if _is_server(tracking_uri) else [ui, shlex.join(ensemble)]


def _is_server(tracking_uri: str | None) -> bool:
    return is_server(check_address(tracking_uri) or "")


def _ablation_table(records: Iterable[TrialRecord], tasks: Sequence[Task], baselines: Mapping[str, float]) -> Table:
    """A row per configuration, with its scores over the seeds that have ended, and a last row for the baseline."""
    names = score_headers(tasks)
    if len(tasks) > 1:
        names |= {name: name for name in OVERALL_SCORES}
    rows: dict[str, list[TrialRecord]] = {}
    for record in records:
        rows.setdefault(str(record.row), []).append(record)
    cells = []
    for row, trials in rows.items():
        scores = [trial.best.scores for trial in trials if trial.is_over and trial.best and not trial.is_void]
        seeds = str(len(scores)) if len(scores) == len(trials) else f"{len(scores)} of {len(trials)}"
        spreads = {name: _spread([of_seed[name] for of_seed in scores]) for name in names}
        spreads |= {name: f"{spreads[name]} untrained" for name in trials[0].untrained if scores}
        cells.append([row, seeds, *spreads.values()])
    floor = with_means(tasks, baselines)
    cells.append(["baseline", "", *(f"{floor[name]:.4f}" for name in names)])
    return new_table(["row", "seeds", *names.values()], cells)


def _spread(values: list[float]) -> str:
    """The mean and the sample standard deviation.

    >>> _spread([0.5, 0.6, 0.7]), _spread([0.5])
    ('0.6000 ± 0.1000', '0.5000')
    """
    if len(values) < 2:
        return "".join(f"{value:.4f}" for value in values)
    return f"{statistics.mean(values):.4f} ± {statistics.stdev(values):.4f}"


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


def log_distillation_start(unlabelled: Mapping[str, Sized], shown: Mapping[str, int]) -> None:
    """Log each task's number of unlabelled rows. `shown` is how many of them the student has steps enough to see."""
    for task, rows in unlabelled.items():
        logger.info(f"{task}: {len(rows):,} unlabelled rows, after dropping any found in dev or test.")
        if shown[task] < len(rows):
            logger.warning(f"{task}: the student has time for {shown[task]:,} of them. Raise --steps for more.")
    logger.info("The teacher is labelling the training text.")


def print_student(
    teacher: DevMeasurement, best_member: DevMeasurement, student: DevMeasurement, data: Sequence[TaskData], split: str
) -> None:
    """Print the speed and `split` scores of the teacher, its members and the student, then what the student kept."""
    names = score_headers([item.task for item in data])
    rows = [
        ("teacher", shown_scores(teacher.scores), f"{teacher.rows_per_second:,.0f}"),
        ("its average member", shown_scores(teacher.average_member), ""),
        (
            "its best member",
            shown_scores(best_member.scores, best_member.untrained),
            f"{best_member.rows_per_second:,.0f}",
        ),
        ("student", shown_scores(student.scores), f"{student.rows_per_second:,.0f}"),
    ]
    cells = [[label, *(scores[name] for name in names), speed] for label, scores, speed in rows]
    new_console().print(new_table([f"{split} scores", *names.values(), "rows a second"], cells, numeric_from=1))
    gain = teacher.scores["mean"] - teacher.average_member["mean"]
    kept = student.scores["mean"] - teacher.average_member["mean"]
    print(f"\nThe student runs at {student.rows_per_second / teacher.rows_per_second:.1f} times the teacher's speed.")
    if gain > 0 and kept > 0:
        print(f"It keeps {kept / gain:.0%} of the teacher's gain over its average member.")
    else:
        print(f"Against the teacher's average member, the student scores {kept:+.4f} and the teacher {gain:+.4f}.")
    if student.scores["mean"] < best_member.scores["mean"]:
        print("The teacher's best member scores higher than the student. Try more --steps or more --unlabelled text.")
