import os
import subprocess
import sys
import zipfile

from tests.toys import ROOT


def test_a_wheel_runs_from_an_empty_folder_with_its_own_spaces(tmp_path, encoder):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    (tmp_path / "empty").mkdir()
    (tmp_path / "site/search/shipped/spaces/demo.yaml").rename(tmp_path / "site/search/shipped/spaces/only-here.yaml")
    printed = subprocess.check_output(
        [sys.executable, "-m", "search.run", "spaces/only-here.yaml", "--check", "--set", f"trial.encoder={encoder}"],
        cwd=tmp_path / "empty",
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        text=True,
    )
    assert "The space and the data are in order" in printed
