import json
import shutil

import pytest

from benchmarks.soak import Soak

pytestmark = pytest.mark.slow


def test_a_short_soak_loses_nothing(tmp_path, encoder, empty_database):
    shutil.copy(empty_database, tmp_path)
    found = Soak(tmp_path, str(encoder), trials=60, steps=48, sampler="tpe", pruner="asha").run(kills=3, seed=1)
    assert found.pop("kills") == {"driver": 1, "worker": 1, "server": 1}
    assert found.pop("top three's largest score difference") == pytest.approx(0, abs=1e-6)
    assert found.pop("trial runs") == 60
    assert found.pop("stopped early") > 0
    assert set(found.values()) == {0}, json.dumps(found)
    assert "Training goes on" in (tmp_path / "driver.log").read_text()
