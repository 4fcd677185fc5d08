"""An ensemble beside its members, in figures and in words."""

import shlex
from collections import Counter
from pathlib import Path

from model.data.tasks import Task
from model.metrics import with_means
from model.selection.estimates import Estimates
from search.display.few_shot import shot_rows
from search.display.text import new_console, new_table
from search.selection import Ensemble
from search.tracking import ScoredTrial


def score_rows(ensemble: Ensemble) -> list[list[str]]:
    """A header, then a row per member and per estimate. Brackets hold 95% intervals."""
    names = list(ensemble.dev)

    def row(label: str, estimates: Estimates) -> list[str]:
        return [label, *(str(estimates.get(name, "")) for name in names)]

    def member_row(member: ScoredTrial, estimates: Estimates) -> list[str]:
        cells = (
            str(each) if member.trains(name) else f"{each.value:.4f} untrained" for name, each in estimates.items()
        )
        return [f"trial {member.number}, dev", *cells]

    floor = with_means(ensemble.tasks, ensemble.description.baselines)
    members = zip(ensemble.members, ensemble.member_dev, strict=True)
    return [
        ["model", *names],
        *(member_row(member, estimates) for member, estimates in members),
        row("ensemble, dev", ensemble.dev),
        row("ensemble, corrected", ensemble.corrected),
        *([row("ensemble, test", ensemble.test)] if ensemble.test else []),
        ["baseline, dev", *(f"{floor[name]:.4f}" for name in names)],
    ]


def make_up(ensemble: Ensemble) -> str:
    def listed(task: str) -> str:
        counts = Counter(ensemble.trials_of(task))
        trials = ", ".join(f"{number}{f' (x{count})' * (count > 1)}" for number, count in counts.items())
        return f"trial{'s' * (len(counts) > 1)} {trials}"

    tasks = list(ensemble.teams)
    teams = "; ".join(f"{listed(task)} for {task}" for task in tasks) if ensemble.rule.per_task else listed(tasks[0])
    return f"Method: {ensemble.rule.method}, with {teams}."


def verdict(ensemble: Ensemble) -> str:
    best, gain = f"trial {ensemble.members[0].number}", ensemble.gain
    for task, team in ensemble.teams.items():
        if not all(ensemble.members[index].trains(task) for index in team):
            if ensemble.rule.per_task:
                return f"No trial with weights was trained on {task}. If any trial was, `search.keep` was too low."
            return f"Members that were not trained on {task} have a say in it. Use --per-task to leave them out."
    if len(ensemble.members) == 1:
        return f"The model is {best} alone."
    if not all(map(ensemble.members[0].trains, ensemble.teams)):
        return f"The best member, {best}, was not trained on every task, so the ensemble is not compared with it."
    if abs(gain.value) < 1e-9:
        return f"The ensemble scores the same as its best member, {best}."
    noise = "more than noise" if gain.low > 0 or gain.high < 0 else "within noise"
    judged = (
        f"That is {noise}: by a paired bootstrap, the difference lies between {gain.low:+.4f} and {gain.high:+.4f}."
    )
    if gain.value < 0:
        return (
            f"The ensemble is worse than its best member, {best}, by {-gain.value:.4f} on dev. {judged} "
            "Use --top 1 for that trial alone."
        )
    fitted = ensemble.rule.method == "greedy" or ensemble.rule.per_task
    caveat = " This rule is fitted to dev, so compare its corrected score with that of --top 1." * fitted
    return f"The ensemble is {gain.value:.4f} above its best member, {best}, on dev. {judged}{caveat}"


def correction_note(ensemble: Ensemble) -> str:
    return (
        "Choosing on dev flatters dev. The corrected score repeats the choice among every scored trial "
        f"({ensemble.candidates}) on part of the dev rows, and scores it on the rest. It does not correct for dev "
        "having chosen each trial's checkpoint, guided the sampler, stopped trials and named finalists, nor for new "
        "data that is unlike dev."
    )


def print_ensemble(ensemble: Ensemble, folder: Path) -> None:
    console = new_console()
    header, *rows = score_rows(ensemble)
    console.print(f"Scores in the search {ensemble.search}, with 95% intervals:\n")
    console.print(new_table(header, rows))
    for task in ensemble.by_shots:
        header, *rows = shot_rows(ensemble, task)
        console.print()
        console.print(new_table(header, rows))
    notes = [make_up(ensemble), verdict(ensemble), correction_note(ensemble), f"Wrote {folder}"]
    console.print("\n" + "\n".join(notes), soft_wrap=True)


def usage(task: Task, folder: str) -> str:
    command = ["search.fewshot", folder, "--support", "EXAMPLES"] if task.episodes else ["search.predict", folder]
    return f"python -m {shlex.join([*command, 'FILE', '--task', task.name, '--out', 'predictions.csv'])}"


def print_next(ensemble: Ensemble, folder: Path, model_uri: str | None, tracking_uri: str | None) -> None:
    report = ["search.report", "--name", ensemble.search, *(["--tracking-uri", tracking_uri] if tracking_uri else [])]
    commands = [usage(ensemble.tasks[0], str(folder)), f"python -m {shlex.join(report)}"]
    if model_uri:
        store = f"MLFLOW_TRACKING_URI={shlex.quote(tracking_uri)} " if tracking_uri else ""
        commands.append(f"{store}mlflow models serve -m {model_uri} --env-manager local")
    print("\nNext:", *commands, sep="\n  ")
    if model_uri and model_uri.count("/") == 1:  # a registered model's address ends in /VERSION
        print("The next ensemble of this search replaces MLflow's copy of this one. To keep it, give --register NAME.")
