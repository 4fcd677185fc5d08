# A Ray cluster on AWS: a head node with the MLflow server, and spot GPU workers that scale from zero.
# docs/aws.md has the steps. Set ImageId and SecurityGroupIds first, and launch from the folder that holds this file.
cluster_name: minbert-search
max_workers: 16
upscaling_speed: 16.0 # every worker that a search asks for starts at once
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  # Tried in this order by the head and the workers alike: checkpoints that cross zones are charged for.
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # No CPUs for Ray, so that no trial competes with the driver and MLflow.
    resources: {CPU: 0}
    max_workers: 0
    node_config:
      # Every checkpoint passes through its network, memory and disk. It sustains 12.5 Gbit/s, and 781 MB/s to EBS.
      InstanceType: r6in.2xlarge
      ImageId: &image ami-REPLACE-ME # Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)
      # Your own group. For a node type with none, Ray makes one that opens SSH to every address.
      SecurityGroupIds: &groups [sg-REPLACE-ME]
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          # Throughput is in MiB/s: 125 if left out, and at most a quarter of Iops.
          Ebs: {VolumeSize: 500, VolumeType: gp3, Iops: 3000, Throughput: 700, DeleteOnTermination: true}
  gpu:
    resources: {CPU: 4, GPU: 1}
    min_workers: 0
    max_workers: 16
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      SecurityGroupIds: *groups
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, DeleteOnTermination: true}

# Ray adds its own token to these, and creates one if there is none.
file_mounts:
  ~/minbert-search: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

# These replace Ray's own set-up, which would install a nightly build.
setup_commands:
  # A new Ubuntu machine runs apt itself. `apt-get update` can't be told to wait for its lock, so this tries again.
  # torch.compile builds Triton's launchers with a C compiler and Python's headers.
  - >-
    until sudo apt-get update -qq &&
    sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq -o DPkg::Lock::Timeout=300
    build-essential python3-dev python3-venv tmux;
    do [ $SECONDS -lt 600 ] || exit 1; sleep 1; done
  - python3 -m venv ~/venv
  - cd ~/minbert-search && ~/venv/bin/pip install --quiet -c constraints.txt -e '.[cluster]'
  - grep -qF 'PATH=~/venv/bin' ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
head_setup_commands:
  # The autoscaler reads every file of ~/minbert-search to hash it, whatever .gitignore says. It follows no link.
  - mkdir -p ~/runs && ln -sfT ~/runs ~/minbert-search/runs
  - >-
    grep -q MLFLOW_TRACKING_URI ~/.bashrc ||
    echo 'export MLFLOW_TRACKING_URI=http://127.0.0.1:5000 RAY_ADDRESS=auto' >> ~/.bashrc
worker_setup_commands: []

# Without RAY_worker_niceness, Ray runs its workers at nice 15, and they starve beside anything else that is busy.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_worker_niceness=0 ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
  # Only the driver talks to MLflow, so it listens on loopback.
  - >-
    mkdir -p ~/mlflow && cd ~/mlflow && (curl -sf http://127.0.0.1:5000/health ||
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_DISABLE_TELEMETRY=true
    setsid -f mlflow server --host 127.0.0.1 --port 5000 --workers 1 > server.log 2>&1 < /dev/null)
  # Its first start takes a while, and a new search is refused until it answers.
  - >-
    curl -sf --retry 60 --retry-delay 2 --retry-connrefused http://127.0.0.1:5000/health ||
    (cat ~/mlflow/server.log; exit 1)
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_worker_niceness=0 ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
