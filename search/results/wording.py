"""An ensemble in figures and in words. The terminal, the model card and the report all use these."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from pathlib import PurePath

from model.bundle import Member
from model.ensemble.estimates import Estimate, Estimates
from model.objectives.metrics import METRICS, with_means
from model.predictor import Predictor
from model.tasks.base import Task
from model.tasks.capabilities import UNSEEN_CLASS, SingleLabel
from model.tfidf import MOST_CHARACTERS
from model.wording import as_markdown, counted, markdown_table, plural
from search.results.chosen import Ensemble
from search.results.selection import Gain
from search.space.objectives import COSTS
from search.storage.description import Description
from search.trials.candidates import Baseline, Candidate, Checkpoint
from search.trials.objectives import Objectives
from search.trials.record import TrialRecord
from search.utils.formatting import overall_score, score_headers, shown_scores

_FEW_DEV_ROWS = 100
_CLASSES_SHOWN = 12


def score_rows(ensemble: Ensemble, is_built: bool = True) -> list[list[str]]:
    """The table of scores: a header, then rows for each member, the ensemble and the baselines, with intervals."""
    names = score_headers(ensemble.tasks)

    def row(label: str, estimates: Estimates) -> list[str]:
        return [label, *(str(estimates.get(name, "")) for name in names)]

    def member_row(member: Candidate, estimates: Estimates) -> list[str]:
        cells = (
            str(estimates[key]) if member.trains(key) else f"{estimates[key].value:.4f} untrained" for key in names
        )
        return [f"{member.label}, dev", *cells]

    rows = [["model", *names.values()]]
    for member, estimates in zip(ensemble.members, ensemble.member_dev, strict=True):
        rows.append(member_row(member, estimates))
    if is_built:
        rows += [row("ensemble, dev", ensemble.dev), row("ensemble, corrected", ensemble.corrected)]
    else:
        rows.append(row("corrected for choosing on dev", ensemble.corrected))
    if ensemble.test:
        rows.append(row("ensemble, test", ensemble.test))
    for baseline, estimates in ensemble.baselines:
        if baseline not in ensemble.members:
            rows.append(row(f"{baseline.label}, dev", estimates))
    floor = with_means(ensemble.tasks, ensemble.description.baselines)
    return [*rows, ["no text, dev", *(f"{floor[name]:.4f}" for name in names)]]


def make_up(ensemble: Ensemble) -> str:
    """A sentence that names the ensemble's method and its member trials."""

    def listed(task: str) -> str:
        trials = []
        parts = []
        for index, count in Counter(ensemble.task_members[task]).items():
            member = ensemble.members[index]
            repeats = f" (x{count})" if count > 1 else ""
            if isinstance(member, Baseline):
                parts.append(_named(member) + repeats)
            else:
                trials.append(member.label.removeprefix("trial ") + repeats)
        if trials:
            parts.insert(0, f"{plural('trial', len(trials))} {', '.join(trials)}")
        return " and ".join(parts)

    tasks = list(ensemble.task_members)
    if ensemble.rule.per_task:
        task_members = "; ".join(f"{listed(task)} for {task}" for task in tasks)
    else:
        task_members = listed(tasks[0])
    return f"Method: {ensemble.rule.method}, with {task_members}."


def verdict(ensemble: Ensemble) -> str:
    """A few sentences on whether the ensemble beats its best member on dev by more than noise."""
    best = _named(ensemble.members[0])
    gain = _in_own_units(ensemble.gain, ensemble.tasks)
    for task, members in ensemble.task_members.items():
        if not all(ensemble.members[index].trains(task) for index in members):  # an earlier release built it
            return f"Some members for {task} were not trained on it. Run search.ensemble again."
    if len(ensemble.members) == 1:
        return f"The model is {best} alone."
    if not all(map(ensemble.members[0].trains, ensemble.task_members)):
        return f"The best member, {best}, was not trained on every task, so the ensemble is not compared with it."
    if abs(gain.value) < 1e-9:
        return f"The ensemble scores the same as its best member, {best}."
    noise = "more than noise" if gain.low > 0 or gain.high < 0 else "within noise"
    judged = (
        f"That is {noise}: by a paired bootstrap, the difference lies between {gain.low:+.4f} and {gain.high:+.4f}."
    )
    if gain.value < 0:
        advice = " Use --top 1 for that trial alone." if gain.high < 0 else ""
        return f"The ensemble is worse than its best member, {best}, by {-gain.value:.4f} on dev. {judged}{advice}"
    if gain.low > 0 and (ensemble.rule.fits_weights or ensemble.rule.per_task):
        judged += " This rule is fitted to dev, so compare its corrected score with that of --top 1."
    return f"The ensemble is {gain.value:.4f} ahead of its best member, {best}, on dev. {judged}"


def _in_own_units(gain: Estimate, tasks: Sequence[Task]) -> Estimate:
    """A gain in mean score, in the units of a single task's metric. For an error, it is how much that fell."""
    is_error = len(tasks) == 1 and METRICS[tasks[0].metric_name].is_error
    return Estimate(*(value * tasks[0].deviation for value in astuple(gain))) if is_error else gain


def _named(candidate: Candidate) -> str:
    return f"the {candidate.label}" if candidate.source == "probe" else candidate.label


def baseline_wins(
    tasks: Sequence[Task], baselines: Sequence[Baseline], rival: str, scores: Mapping[str, float]
) -> str | None:
    """What to say first if the best of `baselines`, which come best first, beats `rival`'s dev `scores`."""
    if not baselines or baselines[0].objective <= scores["mean"]:
        return None
    best = baselines[0]
    if best.has_weights:
        advice = "It is kept, so `search.ensemble --method stack` can choose it."
    else:
        flag = " with `--set search.keep_probe=true`" if best.name == "probe" else ""
        advice = f"To use it as a model, run the search again{flag}. That trains no trial."
    key, metric = overall_score(tasks)
    compared = f"{_named(best)} has a dev {metric} of {best.scores[key]:.4f}, and {rival} {scores[key]:.4f}"
    return f"A baseline wins: {compared}. {advice}"


def baseline_beats(ensemble: Ensemble) -> str | None:
    """`baseline_wins` for an ensemble, which is not compared with its own members."""
    members = {member.source for member in ensemble.members}
    others = [baseline for baseline, _ in ensemble.baselines if baseline.name not in members]
    return baseline_wins(
        ensemble.tasks, others, "this model", {key: estimate.value for key, estimate in ensemble.dev.items()}
    )


def mean_covers(tasks: Sequence[Task]) -> list[str]:
    """A sentence on the mean score, if the search's objectives leave some tasks out of it."""
    counted_tasks = [task.name for task in tasks if task.importance]
    if len(counted_tasks) == len(tasks):
        return []
    return [f"The mean covers only {' and '.join(counted_tasks)} (search.objectives)."]


def front_heading(objectives: Objectives) -> str:
    """What the Pareto front is, and how to get a model from it."""
    *others, last = objectives.names
    text = f"No trial beats these on {', '.join(others)} and {last} at once, so they keep their weights."
    flags = [f"--max-{name}" for name in objectives.names if name in COSTS]
    return f"{text} To pick from them, give search.ensemble {' or '.join(flags) or '--per-task'}."


def front_rows(front: Sequence[TrialRecord], tasks: Sequence[Task]) -> list[list[str]]:
    """A header, and then each trial's encoder, scores and cost."""
    headers = score_headers(tasks)
    rows = [["trial", "encoder", *headers.values(), "ms a row", "MB"]]
    for record in front:
        scores = shown_scores(record.scores, record.untrained)
        costs = [f"{record.cost[key]:g}" if record.cost else "" for key in COSTS.values()]
        encoder = PurePath(record.config["encoder"]).name
        rows.append([str(record.number), encoder, *(scores[key] for key in headers), *costs])
    return rows


def gain_sentences(gains: Sequence[Gain], about: Description) -> list[str]:
    """A sentence for each gain, and a warning if dev is too small to tell trials apart."""
    sentences = [_gain_sentence(gain, about.tasks) for gain in gains]
    fewest_dev_rows = about.fewest_dev_rows
    if gains and fewest_dev_rows < _FEW_DEV_ROWS:
        sentences.append(
            f"With only {fewest_dev_rows} dev rows, choosing among trials is mostly fitting noise. More labelled rows "
            "would help more than more trials."
        )
    return sentences


def _gain_sentence(gain: Gain, tasks: Sequence[Task]) -> str:
    """The difference of two dev scores that the tables show, and then what is left of it on new rows."""
    best = gain.best
    over = gain.over
    if over is best:
        return f"The search gained nothing over its first trial, {over.label}."
    key, metric = overall_score(tasks)
    rival = f"the best baseline, {_named(over)}" if isinstance(over, Baseline) else f"the first, {over.label}"
    ours = round(best.scores[key], 4)
    theirs = round(over.scores[key], 4)
    side = "ahead of" if best.objective > over.objective else "behind"
    standing = "level with" if ours == theirs else f"{abs(ours - theirs):.4f} {side}"
    estimate = _in_own_units(gain.estimate, tasks)
    judged = "within noise"
    if estimate.low > 0:
        judged = "a real gain"
    elif estimate.high < 0:
        judged = "a real loss"
    return (
        f"In dev {metric}, the best trial is {standing} {rival} ({ours:.4f} against {theirs:.4f}). Allowing for its "
        f"having been chosen on dev, that is {judged} ({estimate.low:+.3f} to {estimate.high:+.3f})."
    )


def expectation(ensemble: Ensemble) -> str:
    """The score to expect on new data: the corrected one, and any test score."""
    key, metric = overall_score(ensemble.tasks)
    expected = ensemble.corrected[key]
    tested = (ensemble.test or {}).get(key)
    text = f"On new data like this, expect {metric} of about {expected.value:.3f} "
    text += f"({expected.low:.3f} to {expected.high:.3f})."
    return text + (f" On the test rows it is {tested.value:.3f}." if tested else "")


def model_facts(ensemble: Ensemble) -> list[str]:
    """Sentences on tasks left out, speed and size, any refit, and how far the probabilities can be trusted."""
    facts = [
        f"No trial with weights was trained on {task}, so the model leaves it out. If any trial was, `search.keep` "
        "was too low."
        for task in ensemble.untrained
    ]
    if cost := ensemble.cost:
        milliseconds = float(f"{cost['latency_ms']:.3g}")
        facts.append(f"It takes about {milliseconds:,g} ms a row, and has {cost['size_mb']:,.0f} MB of weights.")
    if folds := ensemble.description.folds:
        facts.append(f"Its dev scores are out of fold, over {folds} folds. The model itself has trained on every row.")
    elif not ensemble.is_refitted and any(isinstance(member, Checkpoint) for member in ensemble.members):
        facts.append("It has not trained on the dev rows. `search.ensemble --refit` trains its trials again with them.")
    if ensemble.is_refitted:
        facts.append("It has trials that were refitted on train and dev. The dev and corrected scores are from before.")
    for task, found in ensemble.confidence.items():
        name = f" of {task}" if len(ensemble.tasks) > 1 else ""
        splits = [key for key in ("dev", "test") if key in found]
        errors = " and ".join(f"{found[split].calibration_error:.3f} on {split}" for split in splits)
        before = found["uncalibrated"].calibration_error
        change = f" Uncalibrated, it is {before:.3f} on dev." if before != found["dev"].calibration_error else ""
        facts.append(f"The calibration error{name} is {errors}.{change}")
        facts += [text for split in splits if (text := found[split].describe_threshold(f"On {split}{name}"))]
    return facts


def usage(task: Task, folder: str) -> str:
    """An example command that predicts `task` with the model in `folder`."""
    command = ["search.fewshot", folder, "--support", "EXAMPLES"] if task.episodes else ["search.predict", folder]
    return f"python -m {shlex.join([*command, 'FILE', '--task', task.name, '--out', 'predictions.csv'])}"


def shot_rows(ensemble: Ensemble, task: str) -> list[list[str]]:
    """A few-shot task's table of accuracy by number of shots: a header, a row per model and split, then chance."""
    by_model = ensemble.by_shots[task]
    shape = next(known.episodes for known in ensemble.tasks if known.name == task)
    assert shape
    counts = sorted({shots for found in by_model.values() for shots in found})
    return [
        [f"{task}, {shape.ways}-way", *(counted(shots, "shot") for shots in counts)],
        *([name, *(str(found.get(shots, "")) for shots in counts)] for name, found in by_model.items()),
        ["chance", *[f"{1 / shape.ways:.4f}"] * len(counts)],
    ]


def model_card(ensemble: Ensemble, predictor: Predictor) -> str:
    """The card's text: the members, tasks, scores, usage and limits. `predictor` is the ensemble, loaded."""
    networks = [member.network for member in predictor.members if isinstance(member, Member)]
    encoders = ", ".join(dict.fromkeys(network.config.encoder for network in networks)) or "TF-IDF"
    limit = f"{min(network.max_length for network in networks)} tokens" if networks else f"{MOST_CHARACTERS} characters"
    tasks = [
        [task.name, " + ".join(task.text + task.side_names), task.describe_labels(_CLASSES_SHOWN), task.metric_name]
        for task in ensemble.tasks
    ]
    scores = [score_rows(ensemble), *(shot_rows(ensemble, task) for task in ensemble.by_shots)]
    parts = [
        f"# {as_markdown(ensemble.search)}",
        as_markdown(f"Made by minbert-search from {encoders}. {make_up(ensemble)}"),
        markdown_table(["task", "reads", "predicts", "metric"], tasks),
        "## Scores",
        *(markdown_table(header, rows) for header, *rows in scores),
        f"Brackets hold 95% bootstrap intervals. The last row is a model that ignores the text. {verdict(ensemble)}",
        *map(as_markdown, unseen_label_notes(ensemble)),
        as_markdown(" ".join([expectation(ensemble), *model_facts(ensemble)])),
        "## Use",
        f"```sh\n{usage(ensemble.tasks[0], 'MODEL_DIR')}\n```",
        f"Text past {limit} may be cut. The model knows only its training data, and has not been checked for bias. The "
        "licences of the encoder and of that data apply to it.",
    ]
    return "\n\n".join(parts) + "\n"


def unseen_label_notes(ensemble: Ensemble) -> list[str]:
    """A sentence for each task whose scored test rows have labels that its training rows lack."""
    tested = ensemble.description.rows.get("test", {}) if ensemble.test else {}
    labels = {
        task.name: tested[task.name].labels
        for task in ensemble.tasks
        if isinstance(task, SingleLabel) and task.name in tested
    }
    return [
        f"A label that training lacks is in {count:,} of the {len(classes):,} test rows of {name}. They count as wrong."
        for name, classes in labels.items()
        if (count := (classes == UNSEEN_CLASS).sum())
    ]
