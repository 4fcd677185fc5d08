"""The model cards of exported folders, in the Hub's form."""

from collections.abc import Mapping

from model.bundle import Member
from model.export.differences import Differences
from model.tasks.base import Task
from model.tasks.capabilities import LabelSet, WordLevel
from model.wording import as_markdown, markdown_table

_CLASSES_SHOWN = 12
_SCORED = {"model": "the model that it came from", "best member": "that model's best member", "export": "this folder"}
_LIMITS = (
    "The model knows only its training data, and has not been checked for bias. The licences of the encoder and of "
    "that data apply to it."
)


def classifier_card(
    member: Member, task: Task, method: str, differences: Differences, scores: Mapping[str, float]
) -> str:
    """`method` and `scores` are as in `HubExport`."""
    kind = "token-classification" if isinstance(task, WordLevel) else "text-classification"
    example = '{"text": "A text.", "text_pair": "Another."}' if task.paired else '"A text."'
    options = ', aggregation_strategy="first"' if isinstance(task, WordLevel) else ", truncation=True"
    notes = _listed(differences)
    if isinstance(task, LabelSet):
        options += ", top_k=None"
        notes.append("Give a row each label that scores 0.5 or more. The scores rank rows, but are not calibrated.")
    if isinstance(task, WordLevel):
        notes.append("The original never starts an entity with an I- tag. To come closest to it, drop such entities.")
    else:
        notes.append("The original gives no answer for an empty text. A pipeline does, so leave such rows out.")
    if len(task.text) > 2:
        notes.append(as_markdown(f"text_pair is {', '.join(task.text[1:])}, joined by ' | '."))
    if least := task.tuning.get("least_confidence"):
        label = task.tuning.get("out_of_scope")
        action = (
            f"answers {as_markdown(label)} where the top score leads it by" if label else "abstains at a top score of"
        )
        notes.append(f"The original {action} less than {least:.3f}. Apply that threshold yourself.")
    notes.append("To train it further, start from the original model folder: these weights are scaled for inference.")
    code = f'from transformers import pipeline\n\npipeline("{kind}", "FOLDER")({example}{options})'
    if scores:
        rows = [[_SCORED[name], f"{score:.4f}"] for name, score in scores.items()]
        notes.insert(0, markdown_table(["dev score of", task.metric_name], rows))
    about = f"It predicts {task.describe_labels(_CLASSES_SHOWN)} from {' + '.join(task.text)}. {method}"
    return _card(member, task, {"library_name": "transformers", "pipeline_tag": kind}, about, code, notes)


def embedder_card(member: Member, task: Task, differences: Differences) -> str:
    code = (
        'from sentence_transformers import SentenceTransformer\n\nmodel = SentenceTransformer("FOLDER")\n'
        'model.similarity(model.encode("A text."), model.encode("Another."))'
    )
    about = f"It gives the vectors by which a Siamese model compares {' and '.join(task.text)}."
    metadata = {"library_name": "sentence-transformers", "pipeline_tag": "sentence-similarity"}
    return _card(member, task, metadata, about, code, _listed(differences))


def _listed(differences: Differences) -> list[str]:
    items = "\n".join(f"- {as_markdown(sentence)}" for sentence in differences.values())
    return ["This folder differs from the model that it came from:", items] if items else []


def _card(member: Member, task: Task, metadata: dict[str, str], about: str, code: str, notes: list[str]) -> str:
    header = "\n".join(["---", *(f"{key}: {value}" for key, value in metadata.items()), "---"])
    origin = as_markdown(f"Made by minbert-search from {member.network.config.encoder}. {about}")
    parts = [header, f"# {as_markdown(task.name)}", origin, f"```python\n{code}\n```", *notes, _LIMITS]
    return "\n\n".join(parts) + "\n"
