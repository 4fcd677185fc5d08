"""The model card of an ensemble's folder, in Markdown."""

from model.predictor import Predictor
from model.tasks.classification import UNSEEN_CLASS
from model.wording import as_markdown, markdown_table
from search.results.selection import Ensemble
from search.results.wording import expectation, make_up, model_facts, score_rows, shot_rows, usage, verdict

_CLASSES_SHOWN = 12


def model_card(ensemble: Ensemble, predictor: Predictor) -> str:
    """The card's text: the members, tasks, scores, usage and limits. `predictor` is the ensemble, loaded."""
    configs = [member.network.config for member in predictor.members]
    encoders = ", ".join(dict.fromkeys(config.encoder for config in configs))
    tasks = [
        [task.name, " + ".join(task.text), task.describe_labels(_CLASSES_SHOWN), task.metric_name]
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
        f"Text past {min(member.network.max_length for member in predictor.members)} tokens may be cut. The model "
        "knows only its training data, and has not been checked for bias. The licences of the encoder and of that "
        "data apply to it.",
    ]
    return "\n\n".join(parts) + "\n"


def unseen_label_notes(ensemble: Ensemble) -> list[str]:
    """A sentence for each task whose scored test rows have labels that its training rows lack."""
    tested = ensemble.description.rows.get("test", {}) if ensemble.test else {}
    labels = {
        task.name: tested[task.name].labels for task in ensemble.tasks if task.labels_are_names and task.name in tested
    }
    return [
        f"A label that training lacks is in {count:,} of the {len(each):,} test rows of {name}. They count as wrong."
        for name, each in labels.items()
        if (count := (each == UNSEEN_CLASS).sum())
    ]
