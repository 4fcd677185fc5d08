"""`ray_cluster.yaml` through Ray's own AWS provider, with moto in this process standing in for EC2 and IAM."""

import fcntl
import json
import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import boto3
import pytest
import yaml
from moto import mock_aws
from ray.autoscaler._private.aws import config as aws_config
from ray.autoscaler._private.aws import utils as aws_utils
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.util import hash_runtime_conf, prepare_config, validate_config
from ray.autoscaler.tags import TAG_RAY_USER_NODE_TYPE

from tests.commands import wait_for
from tests.toys import ROOT

CLUSTER_FILE = (ROOT / "ray_cluster.yaml").read_text()
MIB, GB = 2**20, 1e9
WEIGHTS, CHECKPOINT = 0.84 * GB, 3.4 * GB  # the largest of full.yaml, from docs/faults.md


def prepared(text=CLUSTER_FILE):
    return prepare_config(yaml.safe_load(text))


@pytest.fixture
def ec2(tmp_path, monkeypatch):
    """An empty account, and a home folder for the SSH key that Ray writes."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    credentials = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in (credentials | {"HOME": str(tmp_path), "MOTO_EC2_LOAD_DEFAULT_AMIS": "false"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(aws_config, "time", SimpleNamespace(sleep=lambda seconds: None))  # it waits 30 s for IAM
    with mock_aws(config={"iam": {"load_aws_managed_policies": True}}):
        yield boto3.client("ec2", region_name=prepared()["provider"]["region"])
    for cache in (aws_utils.resource_cache, aws_utils.client_cache, aws_config._get_subnets_or_die):
        cache.cache_clear()


def with_own_group(ec2):
    """The cluster file, with a security group that is made as the docs say."""
    group = ec2.create_security_group(GroupName="minbert-search-private", Description="By the docs")["GroupId"]
    [rules] = re.findall(r"--ip-permissions '(\[.*?\])'\n", (ROOT / "docs/aws.md").read_text(), re.DOTALL)
    rules = rules.replace("'$GROUP'", group).replace("'$ADDRESS'", "203.0.113.7")
    ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=json.loads(rules))
    return CLUSTER_FILE.replace("sg-REPLACE-ME", group)


def launch(ec2, text):
    """What `ray up` and then the autoscaler ask of AWS. Returns the head and two workers, as EC2 describes them."""
    root = {"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 75}}
    image = ec2.register_image(Name="image", RootDeviceName="/dev/sda1", BlockDeviceMappings=[root])["ImageId"]
    config = prepared(text.replace("ami-REPLACE-ME", image))
    validate_config(config)
    config = AWSNodeProvider.bootstrap_config(config)
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    nodes = []
    for kind, extra in (("head", config["head_node"]), ("gpu", {}), ("gpu", {})):
        node_config = extra | config["available_node_types"][kind]["node_config"]
        [node_id] = provider.create_node(node_config, {TAG_RAY_USER_NODE_TYPE: kind}, 1)
        nodes += ec2.describe_instances(InstanceIds=[node_id])["Reservations"][0]["Instances"]
    return nodes


def inbound_rules(ec2, node):
    """Each as (port, source). No port means all of them, and `cluster` the node's own group."""
    ids = [attached["GroupId"] for attached in node["SecurityGroups"]]
    [group] = ec2.describe_security_groups(GroupIds=ids)["SecurityGroups"]
    rules = set()
    for rule in group["IpPermissions"]:
        assert rule.get("FromPort") == rule.get("ToPort")
        port = None if rule["IpProtocol"] == "-1" else rule["FromPort"]
        sources = [allowed["CidrIp"] for allowed in rule["IpRanges"]] + [
            allowed["CidrIpv6"] for allowed in rule["Ipv6Ranges"]
        ]
        sources += [pair["GroupId"].replace(group["GroupId"], "cluster") for pair in rule["UserIdGroupPairs"]]
        rules |= {(port, source) for source in sources}
    return rules


@pytest.mark.slow
def test_the_cluster_launches_in_one_zone_and_opens_only_ssh_to_one_address(ec2):
    head, *workers = nodes = launch(ec2, with_own_group(ec2))
    assert [(node["InstanceType"], node.get("InstanceLifecycle")) for node in nodes] == [
        ("r6in.2xlarge", None),
        *[("g5.xlarge", "spot")] * 2,
    ]
    assert ["IamInstanceProfile" in node for node in nodes] == [True, False, False]
    assert [node["SecurityGroups"] for node in workers] == [head["SecurityGroups"]] * 2
    assert inbound_rules(ec2, head) == {(None, "cluster"), (22, "203.0.113.7/32")}

    [zone] = {node["Placement"]["AvailabilityZone"] for node in nodes}
    here = [{"Name": "location", "Values": [zone]}]
    offered = ec2.describe_instance_type_offerings(LocationType="availability-zone", Filters=here)
    assert {node["InstanceType"] for node in nodes} <= {
        offering["InstanceType"] for offering in offered["InstanceTypeOfferings"]
    }

    disks = [disk["Ebs"] for node in nodes for disk in node["BlockDeviceMappings"]]
    volumes = [ec2.describe_volumes(VolumeIds=[disk["VolumeId"]])["Volumes"][0] for disk in disks]
    assert [(volume["VolumeType"], volume["Size"]) for volume in volumes] == [("gp3", 500), ("gp3", 150), ("gp3", 150)]
    assert [disk["DeleteOnTermination"] for disk in disks] == [True] * 3


@pytest.mark.slow
def test_the_cluster_does_not_start_without_the_users_own_security_group(ec2, capsys):
    with pytest.raises(AssertionError):
        launch(ec2, CLUSTER_FILE)
    assert "configured SecurityGroupIds" in capsys.readouterr().err
    assert ec2.describe_instances()["Reservations"] == []
    groups = ec2.describe_security_groups()["SecurityGroups"]
    assert "0.0.0.0/0" not in json.dumps([group["IpPermissions"] for group in groups])


def test_the_head_keeps_up_with_every_workers_checkpoints(ec2):
    config = prepared()
    head = config["available_node_types"]["head"]["node_config"]
    [machine] = ec2.describe_instance_types(InstanceTypes=[head["InstanceType"]])["InstanceTypes"]
    [disk] = (mapping["Ebs"] for mapping in head["BlockDeviceMappings"])
    throughput = disk.get("Throughput", 125)
    # In 300 s a worker sends a checkpoint and two sets of weights. Each set is written twice.
    received = config["max_workers"] * (CHECKPOINT + 2 * WEIGHTS) / 300
    written = config["max_workers"] * (CHECKPOINT + 2 * WEIGHTS * 2) / 300
    assert 2 * written < throughput * MIB <= machine["EbsInfo"]["EbsOptimizedInfo"]["BaselineThroughputInMBps"] * 1e6
    assert throughput <= disk.get("Iops", 3000) / 4, "EC2 rejects more, though moto does not"
    assert 2 * received < machine["NetworkInfo"]["NetworkCards"][0]["BaselineBandwidthInGbps"] * GB / 8


def test_the_heads_disk_holds_what_a_full_search_keeps():
    config = prepared()
    [disk] = config["available_node_types"]["head"]["node_config"]["BlockDeviceMappings"]
    keep = yaml.safe_load((ROOT / "spaces/full.yaml").read_text())["search"]["keep"]
    weights = 4 * WEIGHTS * 2  # the best over all and for each of three tasks, in the search folder and in MLflow
    needed = keep * weights + config["max_workers"] * (CHECKPOINT + weights)
    assert 2 * needed < disk["Ebs"]["VolumeSize"] * GB


def test_the_autoscaler_does_not_read_a_search_that_runs_in_the_checkout(tmp_path):
    checkout = tmp_path / "minbert-search"
    checkout.mkdir()
    [command] = [command for command in prepared()["head_setup_commands"] if "runs" in command]
    for _ in range(2):  # `ray up` may be repeated
        subprocess.run(["bash", "-c", command], env=os.environ | {"HOME": str(tmp_path)}, check=True)

    def contents_hash():
        return hash_runtime_conf({"~/minbert-search": str(checkout)}, [], [], True)[1]

    before = contents_hash()
    (checkout / "runs/checkpoint.safetensors").write_text("weights")
    assert contents_hash() == before
    (checkout / "checkpoint.safetensors").write_text("weights")
    assert contents_hash() != before


def test_workers_get_what_compiling_for_a_gpu_needs():
    [command] = [command for command in prepared()["worker_setup_commands"] if "apt-get" in command]
    assert {"build-essential", "python3-dev"} <= set(command.split())


def test_workers_scale_from_zero_and_every_node_installs_the_pinned_versions():
    config = prepared()
    validate_config(config)
    assert config["available_node_types"]["gpu"]["min_workers"] == 0
    for commands in (config["head_setup_commands"], config["worker_setup_commands"]):
        installs = [command for command in commands if "pip install" in command]
        assert installs
        assert all("-c constraints.txt" in command for command in installs)


def test_a_first_launch_needs_no_file_but_the_checkout():
    assert list(prepared()["file_mounts"].values()) == ["."]


@pytest.fixture
def private_apt(tmp_path):
    """Variables under which apt sees only `tmp_path`: no sources, and a database that has the packages installed."""
    for folder in ("etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists", "var/cache/apt/archives"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "etc/apt/sources.list").touch()
    status = tmp_path / "var/lib/dpkg/status"
    status.parent.mkdir()
    entry = "Package: {}\nStatus: install ok installed\nArchitecture: all\nVersion: 1\n\n"
    status.write_text("".join(map(entry.format, ("build-essential", "python3-dev", "python3-venv", "tmux"))))
    (tmp_path / "apt.conf").write_text(f'Dir "{tmp_path}"; Dir::State::status "{status}";\n')
    (tmp_path / "sudo").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\nexec "$@"\n')
    (tmp_path / "sudo").chmod(0o755)
    return os.environ | {"APT_CONFIG": str(tmp_path / "apt.conf"), "PATH": f"{tmp_path}:{os.environ['PATH']}"}


@pytest.mark.skipif(not shutil.which("apt-get"), reason="needs apt")
@pytest.mark.parametrize(
    ("lock", "step"), [("var/lib/apt/lists/lock", "update"), ("var/lib/dpkg/lock-frontend", "install")]
)
def test_apt_waits_for_a_lock_that_another_process_holds(private_apt, tmp_path, lock, step):
    [command] = [line for line in prepared()["worker_setup_commands"] if "apt-get" in line]
    calls = tmp_path / "calls"
    with (tmp_path / lock).open("w") as held:
        fcntl.lockf(held, fcntl.LOCK_EX)
        setup = subprocess.Popen(["bash", "-c", command], env=private_apt)
        wait_for(lambda: calls.exists() and step in calls.read_text(), timeout=60)
        with pytest.raises(subprocess.TimeoutExpired):
            setup.wait(0.8)
    assert setup.wait(60) == 0
    assert "install" in calls.read_text()
