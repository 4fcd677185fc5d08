"""The docs' examples run, and their reference matches the code."""

import json
import re
import shlex
import sys
from importlib import import_module

import jsonschema
import pytest

from docs.write_reference import PATH, reference
from docs.write_schemas import FOLDER, schemas
from model import register
from model.utils.yaml_file import read_yaml
from search.space.file import load_space
from search.space.plan import Plan
from tests.toys import ROOT, SAMPLE_TASKS, blocks, write_yaml

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_reference_is_up_to_date():
    assert PATH.read_text(encoding="utf-8") == reference(), "run python -m docs.write_reference"
    assert "None" not in reference(), "a key or value has no description"


def test_the_new_loss_is_short_and_trains(new_trainer, tmp_path, examples):
    code = blocks("extending.md", "python")[0]
    [space] = blocks("extending.md", "yaml")
    assert len((code + space).splitlines()) < 15
    (tmp_path / "my_losses.py").write_text(code)
    try:
        loaded = load_space(write_yaml(tmp_path / "space.yaml", space), tasks=SAMPLE_TASKS)
        drawn = Plan(loaded, [item.task for item in examples]).examples(20)
        names = {config.task["similarity"].regression_loss for config in drawn}
        scores = [new_trainer(each_task={"regression_loss": name}).fit().dev.scores for name in names]
    finally:
        register.forget("regression_loss", "log_cosh")
        del sys.modules["my_losses"]
    assert names == {"mse", "log_cosh"}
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
