"""Writing to a place that exists keeps the place, and loses nothing of the user's."""

import json
import shutil
import stat
import subprocess
import sys

import pytest

import model
from model import bundle
from model.errors import InputError
from model.export.folder import export
from model.utils.files import atomic
from tests.namespace import needs_namespace
from tests.toys import ROOT


@pytest.fixture(scope="module")
def save(new_trainer, pretrained):
    network = new_trainer().network
    return lambda folder: bundle.save_model(folder, network, pretrained.vocabulary)


@pytest.fixture
def ensemble(save, tmp_path):
    save(tmp_path / "ensemble/members/trial-1")
    bundle.write_ensemble_manifest(tmp_path / "ensemble", ["members/trial-1"], "vote", {})
    (tmp_path / "ensemble" / bundle.CARD).touch()
    return tmp_path / "ensemble"


@pytest.mark.parametrize("manifest", ['{"format": "layers-model"}', '{"format": 1, "kind": "model"}', "[]", "{"])
def test_another_programs_model_folder_is_not_replaced(manifest, save, tmp_path):
    (tmp_path / "members").mkdir()
    (tmp_path / "members/list.csv").write_text("mine")
    (tmp_path / "model.json").write_text(manifest)
    with pytest.raises(InputError, match="no part of a model"):
        save(tmp_path)
    shutil.rmtree(tmp_path / "members")
    with pytest.raises(InputError, match=r"model\.json"):
        save(tmp_path)
    assert (tmp_path / "model.json").read_text() == manifest


@pytest.mark.parametrize("name", ["members/notes.txt", "members/trial-1/notes.txt", "tokenizer.json"])
def test_our_folder_is_replaced_only_with_no_users_file_in_it(name, ensemble, save):
    (ensemble / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        save(ensemble)
    (ensemble / name).unlink()
    (ensemble / "members/trial-1/model.json").write_text("damaged")
    save(ensemble)
    assert not (ensemble / "members").exists()


def test_another_programs_export_is_not_replaced(ensemble, tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/export.json").write_text(json.dumps({"tasks": {}}))
    with pytest.raises(InputError, match=r"export\.json"):
        export(model.load(ensemble), tmp_path / "theirs")


@pytest.mark.parametrize("target", ["ensemble", "not-there-yet"])
def test_a_link_to_a_folder_is_followed(target, ensemble, save, tmp_path):
    (tmp_path / "link").symlink_to(target)
    save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / target / bundle.WEIGHTS).is_file()


def test_a_private_folder_stays_private(ensemble, save):
    ensemble.chmod(0o700)
    save(ensemble)
    assert stat.S_IMODE(ensemble.stat().st_mode) == 0o700


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_linked_file_keeps_its_link_and_its_mode(mode, tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    file.touch()
    file.chmod(mode)
    link.symlink_to(file)
    with atomic(link) as draft:
        draft.write_text("new")
        assert not stat.S_IMODE(draft.stat().st_mode) & ~mode
    assert (link.is_symlink(), file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (True, "new", mode)


_FILLS_A_MOUNT = """
import contextlib, os, pathlib, sys
from model.utils.files import atomic, check_holds_only, write_json
out = pathlib.Path(sys.argv[1])
(out / "lost+found").mkdir()
check_holds_only(out, set(), "a model")
for name in ("first", "second", "broken"):
    with contextlib.suppress(ZeroDivisionError), atomic(out) as draft:
        write_json(draft / name, 1, {})
        1 / (name != "broken")
    print(*sorted(os.listdir(out)))
"""


@needs_namespace
@pytest.mark.parametrize("mount", ["-t tmpfs none", "--bind ."])
def test_a_mount_point_is_filled_and_refilled(mount, tmp_path):
    (out := tmp_path / "my volume").mkdir()
    script = f'cd "$1" && mount {mount} "$1" && cd "$2" && exec "$3" -c "$4" "$1"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", out, ROOT]
    printed = subprocess.check_output([*command, sys.executable, _FILLS_A_MOUNT], text=True)
    assert printed.splitlines() == ["first lost+found", "lost+found second", "lost+found second"]
