"""Each use of Ray's private code still does its job, in the Ray that is installed.

`test_end_to_end.py` traces every address that a search contacts, and `test_head.py` has `auto` find an address.
"""

import ast
import json
import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import ray
from packaging.requirements import Requirement
from packaging.version import Version
from ray._common.usage import usage_lib
from ray._private import services
from ray._raylet import AuthenticationTokenLoader

from model.hardware import usable_cores
from search.engine import ray_internals
from tests.commands import environment, finish
from tests.namespace import LOOPBACK_ONLY, needs_namespace
from tests.toys import ROOT

RAY_SOURCE = Path(ray.__file__).parent
PRIVATE = re.compile(r"(ray|tune)(\.\w+)*\.(_[a-z]|execution\b)")


def dotted_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (package + alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute):
            yield ast.unparse(node)


def test_only_one_module_uses_rays_private_code():
    sources = {path: path.read_text() for path in (ROOT / "search").rglob("*.py")}
    users = [path.name for path, source in sources.items() if any(map(PRIVATE.match, dotted_names(source)))]
    assert users == ["ray_internals.py"]


@pytest.mark.parametrize("name", ["ray", "torch", "transformers", "duckdb"])
def test_no_release_is_allowed_after_the_one_that_is_tested(name):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [allowed] = [wanted.specifier for wanted in map(Requirement, dependencies) if wanted.name == name]
    [pinned] = map(Version, re.findall(rf"^{name}==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
    assert pinned in allowed
    assert f"{pinned.major}.{pinned.minor + 1}" not in allowed
    assert f"{pinned.major}.{pinned.minor - 1}" not in allowed


class TestWithNoNamespace:
    """These need no tool and start no Ray. A tripwire takes the place of each function that would use the network."""

    def test_ray_looks_for_no_route_to_learn_its_address(self, monkeypatch):
        monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda address: "by a route")
        with ray_internals.loopback_address():
            assert ray.util.get_node_ip_address() in ("127.0.0.1", "::1")

    def test_a_cluster_file_keeps_ray_from_asking_who_hosts_it(self, monkeypatch, tmp_path):
        asked = []
        monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: asked.append("who hosts me?"))
        cluster_file = tmp_path / "ray_bootstrap_config.yaml"
        usage_lib.get_cluster_config_to_report(str(cluster_file))
        assert len(asked) == 1
        cluster_file.write_text("{}")
        usage_lib.get_cluster_config_to_report(str(cluster_file))
        assert len(asked) == 1

    def test_only_the_api_server_and_the_azure_launcher_ask_who_hosts_them(self):
        asking = re.compile(rb"get_cloud_from_metadata_requests|get_cluster_config_to_report")
        files = {path.relative_to(RAY_SOURCE) for path in RAY_SOURCE.rglob("*.py") if asking.search(path.read_bytes())}
        assert set(map(str, files)) == {
            "_common/usage/usage_lib.py",
            "autoscaler/_private/_azure/node_provider.py",
            "dashboard/modules/usage_stats/usage_stats_head.py",
        }

    def test_a_token_is_read_again_once_it_is_forgotten(self, monkeypatch):
        read = []
        for token in ("a" * 64, "b" * 64):
            monkeypatch.setenv("RAY_AUTH_TOKEN", token)
            read.append(AuthenticationTokenLoader.instance().get_raw_token())
            ray_internals.forget_token()
        assert read[1] == "b" * 64 != read[0]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """What `local_ray.py` printed."""
    command = [*LOOPBACK_ONLY, sys.executable, ROOT / "tests/search/local_ray.py", tmp_path_factory.mktemp("ray")]
    program = subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    return json.loads(finish(program).stdout)


@pytest.mark.slow
@needs_namespace
class TestALocalRay:
    def test_it_has_no_autoscaler_no_api_server_and_the_smallest_agent(self, seen):
        programs = [Path(command[0]).name for command in seen["commands"]]
        scripts = {Path(word).name for command in seen["commands"] for word in command[:3] if word.endswith(".py")}
        assert len(programs) == 2 + len(scripts), seen["commands"]
        assert scripts <= {"log_monitor.py", "ray_process_reaper.py", "reaper.py"}
        assert "gcs_server" in programs
        raylet = seen["commands"][programs.index("raylet")]
        [agent] = [word for word in raylet if word.startswith("--dashboard_agent_command=")]
        assert "--minimal" in agent.split()

    def test_its_processes_have_loopback_as_their_address_and_a_cluster_file_at_home(self, seen):
        assert seen["worker"]["address"] == "127.0.0.1"
        assert seen["worker"]["cluster file"] == "{}"

    def test_a_worker_has_the_priority_of_the_driver(self, seen):
        assert seen["worker"]["niceness"] == seen["niceness"]

    def test_a_worker_can_take_over_a_preloaded_process(self, seen):
        assert seen["worker"]["own variables"] == {}
        assert seen["worker"]["preloaded"] == [True, True]

    def test_an_error_that_tune_does_not_expect_ends_only_its_worker(self, seen):
        assert "no number" in seen["error"]

    def test_it_counts_the_cores_that_it_may_use(self, seen):
        assert 1 <= seen["cores"] == min(usable_cores(), ray_internals.container_cores())

    def test_the_node_types_that_a_platform_reports_are_read(self, seen):
        assert seen["node types"] == [[1, 3], [4, 10_000]]

    def test_it_ends_with_no_wait_for_a_signal_that_is_blocked(self, seen):
        assert set(seen["signals"]) == {signal.SIGKILL}
        assert seen["left"] == []
