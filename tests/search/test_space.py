import shutil
from pathlib import Path

import pytest

from model.config import FEW_SHOT, TaskConfig, TrialConfig, values_in_effect
from model.errors import InputError
from model.tasks import new_task
from model.tasks_file.spec import read_tasks_file
from model.utils.settings import Applies, OneOf
from search import run
from search.engine.resources import Cluster, choose_trial_resources
from search.space.file import load_space
from search.space.inputs import load_inputs
from search.space.plan import Plan
from search.space.sections import Resources
from search.trials.sampler import Sampler
from tests.toys import ROOT, SAMPLE, SAMPLE_TASKS, write_yaml

SHIPPED_TASKS = sorted((ROOT / "spaces" / "tasks").glob("*.yaml"))
SHIPPED_SPACES = sorted(set((ROOT / "spaces").rglob("*.yaml")) - set(SHIPPED_TASKS))


@pytest.fixture
def draw(tmp_path, examples):
    def draw(text, *changes, count=60):
        space = load_space(write_yaml(tmp_path / "space.yaml", text), changes, SAMPLE_TASKS)
        return Plan(space, [item.task for item in examples]).examples(count)

    return draw


def test_numbers_are_read_as_people_write_them(draw):
    configs = draw("trial: {lr: 1e-5, weight_decay: {log: [1e-6, 5E-4]}, warmup: {uniform: [0.01, 0.2]}}")
    assert {config.lr for config in configs} == {1e-5}
    assert all(1e-6 <= config.weight_decay <= 5e-4 and 0.01 <= config.warmup <= 0.2 for config in configs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trial: {lr: fast}", r"space\.yaml: trial\.lr: got 'fast'"),
        ("trial: {schedular: linear}", r"space\.yaml: trial\.schedular: .*Did you mean 'scheduler'"),
        ("trial: {scheduler: linaer}", "Did you mean 'linear'"),
        ("trial:\n  lr: 1e-5\n  lr: 2e-5", r"space\.yaml, line 3: .*duplicate key \"lr\""),
        ("trial: {lr: {log: [1e-4, 1e-5]}}", "from low to high"),
        ("trial: {lr: [1e-5, 1e-4]}", "give one value, or one of"),
        ("trial: {warmup: 100}", r"trial\.warmup: got 100"),
        ("trial: {pooling: cls}", "under `each_task`"),
        ("trial: {task: {sentimnet: {weight: 2}}}", "Did you mean 'sentiment'"),
        ("trial: {each_task: {pair: joint, regression_loss: cosine_embedding}}", "needs `pair`"),
        ("trial: {each_task: {weight: 0}}", "nothing to train on"),
        ("trial: {lr: {log: [1e-5, 1e-4]}}\nfirst_trials: [{lr: 1}]", "outside the space"),
        ("serach: {}", "Did you mean 'search'"),
        (
            "a: &a [1, 1]\n"
            + "".join(f"{b}: &{b} [{f'*{a}, ' * 9}]\n" for a, b in zip("abcdefg", "bcdefgh", strict=True)),
            "aliases",
        ),
        ("a: " + "[" * 500 + "]" * 500, "depth"),
        ("# " + "x" * 300_000, "the limit for a YAML file"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_space_is_refused_by_name(draw, text, message):
    with pytest.raises(InputError, match=message):
        draw(text)


def test_an_options_own_keys_are_drawn_only_when_it_is_chosen(draw, examples):
    configs = draw("trial: {adapter: {choice: {none: {}, pal: {size: {choice: [12, 24]}}}}}")
    used = [values_in_effect(config, [item.task for item in examples]) for config in configs]
    assert {(config["adapter"], config.get("adapter_size")) for config in used} == {
        ("none", None),
        ("pal", 12),
        ("pal", 24),
    }


def test_an_impossible_combination_is_never_drawn(draw):
    text = "trial: {each_task: {pair: {choice: [joint, siamese]}, regression_loss: {choice: [mse, cosine_embedding]}}}"
    drawn = {(config.task["similarity"].pair, config.task["similarity"].regression_loss) for config in draw(text)}
    assert drawn == {("joint", "mse"), ("siamese", "mse"), ("siamese", "cosine_embedding")}


def test_rare_options_get_few_of_tpes_trials(tmp_path, examples):
    text = "trial: {scheduler: {choice: [linear, cosine], rarely: [constant]}}\nfirst_trials: [{scheduler: constant}]"
    tasks = [item.task for item in examples]
    plan = Plan(load_space(write_yaml(tmp_path / "space.yaml", text), tasks=SAMPLE_TASKS), tasks)
    sampler = Sampler(plan, tasks)
    drawn = [sampler.draw(plan.proposal(number)).values["scheduler"] for number in range(100)]
    assert drawn[0] == "constant"
    assert 1 < drawn.count("constant") < 10


def test_the_full_and_few_shot_spaces_offer_every_key_and_option():
    full, proto = (load_space(ROOT / "spaces" / name).trial for name in ("full.yaml", "proto.yaml"))
    fixed = {"precision", "epochs", "accumulation", "clip", "max_length", "max_layers", "seed", "task", "threshold"}
    fixed.add("long_text")  # these tasks' texts are short
    fixed.add("contrastive")  # and they have many rows
    for settings in (TrialConfig, TaskConfig):
        for key in settings.model_fields.keys() - fixed:
            named = settings.marker(key, OneOf)
            space = proto if settings.marker(key, Applies) is FEW_SHOT else full
            assert set(space.offers(key)) == set(named.table) if named else space.offers(key), key


def test_each_task_draws_apart_and_a_named_task_overrides_it(draw):
    [config] = draw("trial: {each_task: {weight: {uniform: [2, 3]}}, task: {paraphrase: {weight: 1.5}}}", count=1)
    assert config.task["paraphrase"].weight == 1.5
    assert config.task["sentiment"].weight != config.task["similarity"].weight


def test_first_trials_come_first_and_set_replaces_a_key(draw):
    text = "trial: {epochs: 2, lr: {log: [1e-5, 1e-4]}}\nfirst_trials: [{lr: 3e-5}]"
    first, second = draw(text, "trial.steps=7", count=2)
    assert (first.lr, first.steps) == (3e-5, 7)
    assert second.lr != 3e-5


@pytest.mark.parametrize("path", SHIPPED_SPACES, ids=lambda path: path.stem)
def test_every_shipped_space_draws_possible_configs(path):
    space = load_space(path)
    specs = read_tasks_file(space.tasks_file)
    tasks = [new_task(name=name, type=spec.type, text=spec.text) for name, spec in specs.items()]
    for config in Plan(space, tasks).examples(40):
        values = values_in_effect(config, tasks)
        for task in tasks:
            own = {key.rpartition(".")[2]: value for key, value in values.items() if key.startswith(f"{task.name}.")}
            assert own and TaskConfig.conflict(own) is None


@pytest.mark.parametrize("path", SHIPPED_TASKS, ids=lambda path: path.stem)
def test_every_shipped_tasks_file_loads(path):
    assert read_tasks_file(path)


def test_paths_in_a_file_are_relative_to_it_wherever_the_command_starts(tmp_path, encoder, monkeypatch):
    project = tmp_path / "my project"
    shutil.copytree(encoder, project / "bert")
    shutil.copytree(SAMPLE, project / "sample")
    write_yaml(project / "tasks" / "tasks.yaml", SAMPLE_TASKS.read_text())
    write_yaml(project / "space.yaml", "tasks: tasks/tasks.yaml\ntrial: {encoder: bert}")
    fingerprints = []
    for start, path in ((tmp_path, "my project/space.yaml"), (project / "tasks", "../space.yaml")):
        monkeypatch.chdir(start)
        fingerprints.append(load_inputs(load_space(Path(path)), None).fingerprint())
    assert fingerprints[0] == fingerprints[1]


def test_check_prints_the_tasks_and_dimensions_and_stores_nothing(call, encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = call(run, "spaces/demo.yaml", "--check", "--set", f"trial.encoder={encoder}").out
    assert "question1 + question2" in printed
    assert "each_task.pooling" in printed
    assert not list(tmp_path.iterdir())


def test_bad_input_exits_2(call):
    assert "trial.lr: got 'fast'" in call(run, "spaces/demo.yaml", "--set", "trial.lr=fast", code=2).err


LAPTOP = {"CPU": 8.0, "memory": 16e9}
GPU_NODE = {"CPU": 8.0, "GPU": 2.0}
TINY, BASE = 4_000_000, 110_000_000


@pytest.mark.parametrize(
    ("asked", "node", "parameters", "expected"),
    [
        ({}, LAPTOP, TINY, (1, 0, 8)),
        ({}, LAPTOP, BASE, (4, 0, 2)),
        ({}, GPU_NODE, TINY, (1, 0.25, 8)),
        ({}, GPU_NODE, BASE, (1, 1, 2)),
        ({"gpus_per_trial": 0.4}, GPU_NODE, BASE, (1, 0.4, 4)),
        ({"max_concurrent": 2}, LAPTOP, TINY, (4, 0, 2)),
    ],
)
def test_a_trials_share_follows_the_hardware(asked, node, parameters, expected):
    share = choose_trial_resources(Resources(**asked), Cluster([node], []), parameters, trials=64)
    assert (share.cpus, share.gpus, share.slots) == expected


@pytest.mark.parametrize("asked", [{"gpus_per_trial": 1}, {"cpus_per_trial": 999}])
def test_a_request_that_no_node_can_meet_is_refused(asked):
    with pytest.raises(InputError, match=r"no node has that\. Nodes have 8 CPUs and 0 GPUs"):
        choose_trial_resources(Resources(**asked), Cluster([LAPTOP], []), TINY, trials=4)
