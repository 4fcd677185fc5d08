"""The docs' examples run, and their reference matches the code."""

import json
import re
import shlex
from importlib import import_module

import jsonschema
import pytest

from docs.write_reference import PATH, reference
from docs.write_schemas import FOLDER, schemas
from model.heads import pooling
from model.utils.yaml_file import read_yaml
from search.space.file import load_space
from search.space.plan import Plan
from tests.toys import ROOT, SAMPLE_TASKS, write_yaml

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_reference_is_up_to_date():
    assert PATH.read_text(encoding="utf-8") == reference(), "run python -m docs.write_reference"
    assert "None" not in reference(), "a key or value has no description"


def test_the_new_pooling_is_short_and_trains(new_trainer):
    [code] = blocks("extending.md", "python")
    assert len(code.splitlines()) < 20
    try:
        exec(code, vars(pooling).copy())
        scores = [new_trainer(each_task={"pooling": name}).fit().dev.scores for name in ("max", "mean")]
    finally:
        del pooling.POOLINGS["max"]
    assert scores[0] != scores[1]


@pytest.mark.parametrize("text", blocks("spaces.md", "yaml"), ids=lambda text: text.splitlines()[1])
def test_the_example_spaces_load(text, tmp_path, examples):
    space = load_space(write_yaml(tmp_path / "space.yaml", text), tasks=SAMPLE_TASKS)
    assert Plan(space, [item.task for item in examples]).examples(5)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_valid_arguments_and_links_lead_somewhere(page):
    text = page.read_text().replace("\\\n", " ")
    for code in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        for command, arguments in re.findall(r"python -m search\.(\w+)(.*)", code):
            import_module(f"search.{command}").arguments().parse_args(shlex.split(arguments, comments=True))
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_the_schemas_are_up_to_date_accept_every_shipped_file_and_catch_mistakes():
    assert {path.name: path.read_text() for path in FOLDER.iterdir()} == schemas(), "run python -m docs.write_schemas"
    space, tasks = (jsonschema.Draft7Validator(json.loads(schemas()[name])) for name in ("space.json", "tasks.json"))
    for path in (ROOT / "spaces").rglob("*.yaml"):
        (tasks if path.parent.name == "tasks" else space).validate(read_yaml(path))
    for trial in ({"schedular": "linear"}, {"scheduler": {"choice": ["linaer"]}}, {"lr": "fast"}, {"warmup": 2}):
        assert not space.is_valid({"trial": trial}), trial
    assert not tasks.is_valid({"t": {"type": "regression", "text": "a", "label": "b"}})
