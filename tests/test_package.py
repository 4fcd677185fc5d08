import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.toys import ROOT


@pytest.mark.slow
def test_a_wheel_runs_from_an_empty_folder_with_its_own_spaces(tmp_path, encoder):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    assert {path.parent.name for path in (tmp_path / "site").glob("*/py.typed")} == {"model", "search"}
    (tmp_path / "empty").mkdir()
    (tmp_path / "site/search/shipped/spaces/demo.yaml").rename(tmp_path / "site/search/shipped/spaces/only-here.yaml")
    printed = subprocess.check_output(
        [sys.executable, "-m", "search.run", "spaces/only-here.yaml", "--check", "--set", f"trial.encoder={encoder}"],
        cwd=tmp_path / "empty",
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        text=True,
    )
    assert "The space and the data are in order" in printed


def test_the_console_script_runs_a_command_and_gives_its_exit_code(tmp_path):
    script = Path(sys.executable).with_name("minbert-search")
    arguments = ["predict", "no-model", "no.csv", "--out", "out.csv"]
    ended = subprocess.run([script, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 2
    assert "no-model" in ended.stderr or "no.csv" in ended.stderr
    assert "python -m search.ensemble" in subprocess.check_output([script], text=True)


def test_ray_can_start_before_the_slow_libraries_are_imported():
    code = "import sys, search.cli.progress, search.engine.launch, search.scaffold.request; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"mlflow", "sklearn", "transformers", "ray.tune"}.intersection(imported)
