"""A search on the path that a GPU takes."""

import pytest

from tests.commands import run, trial_runs, write_space

pytestmark = pytest.mark.slow


def test_a_search_with_no_compiler_says_so_once_and_trains_on_the_plain_path(folder, encoder):
    resources = {"resources": {"cpus_per_trial": 1, "max_concurrent": 1, "training_path": "compiled"}}
    space = write_space(folder, encoder, top=resources, trials=2, baselines=False)
    no_compiler = {"CXX": str(folder / "absent"), "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}
    progress = run("run", space, cwd=folder, **no_compiler).stderr
    assert progress.count("trains on the plain path, which is slower: the fast path failed with InvalidCxx") == 1

    run("run", space, "--trials", 3, "--set", "resources.training_path=replayed", cwd=folder)
    runs = trial_runs(folder)
    assert [run.data.params["training_path"] for run in runs] == ["plain", "plain", "replayed"]
    assert [run.data.tags.get("trial.error") for run in runs] == [None] * 3
