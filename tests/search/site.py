"""Ray's nodes and other servers, in one network namespace."""

import subprocess
import sys
from pathlib import Path

from benchmarks.processes import kill_tree
from tests.commands import environment, wait_for

RAY = str(Path(sys.executable).with_name("ray"))
HEAD = "127.0.0.2:6379"
TRACKING = "http://127.0.0.1:5000"
S3 = "http://127.0.0.1:8333"
SECRETS = {"RAY_AUTH_TOKEN": "a" * 64, "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
VARIABLES = SECRETS | {
    "MLFLOW_S3_ENDPOINT_URL": S3,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class Site:
    def __init__(self, root, inside, stack):
        self.root = root
        self.inside = inside
        self._stack = stack
        self.driver = root / "driver"
        self.server = root / "server"
        self.driver.mkdir()
        self.server.mkdir()

    def spawn(self, name, command, **variables):
        home = self.root / name
        home.mkdir(exist_ok=True)
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks who its cloud provider is
        log = self._stack.enter_context((home / "log").open("w"))
        variables = environment(**VARIABLES, **variables, HOME=str(home), PYTHONPATH="")
        process = subprocess.Popen([*self.inside, *command], cwd=home, env=variables, stdout=log, stderr=log)
        self.ends_with_it(process)
        return process

    def ends_with_it(self, process):
        self._stack.callback(kill_tree, process)

    def start_node(self, name, *options, prefix=(), **variables):
        common = ["--block", "--disable-usage-stats", "--object-store-memory=200000000"]
        node = self.spawn(name, [*prefix, RAY, "start", *common, *options], **variables)
        log = self.root / name / "log"
        wait_for(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node

    def request(self, url, method="GET"):
        program = f"import urllib.request as u; u.urlopen(u.Request({url!r}, method={method!r}), timeout=5)"
        return subprocess.run([*self.inside, sys.executable, "-S", "-c", program], capture_output=True).returncode == 0
