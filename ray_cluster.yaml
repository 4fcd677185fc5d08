# A Ray cluster on AWS: a small head node with the MLflow server, and spot GPU workers that scale from zero.
# docs/cluster.md has the steps. Set ImageId first.
cluster_name: minbert-search
max_workers: 16
upscaling_speed: 4.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  security_group:
    GroupName: minbert-search
    # Ray adds a rule that lets the nodes reach each other. Narrow the range to your own address if you can.
    IpPermissions:
      - {IpProtocol: tcp, FromPort: 22, ToPort: 22, IpRanges: [{CidrIp: 0.0.0.0/0}]}

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # No CPUs for Ray, so that no trial competes with the driver and MLflow.
    resources: {CPU: 0}
    max_workers: 0
    node_config:
      InstanceType: r6i.xlarge
      ImageId: &image ami-REPLACE-ME # Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300, VolumeType: gp3}}
  gpu:
    resources: {CPU: 4, GPU: 1}
    min_workers: 0
    max_workers: 16
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150, VolumeType: gp3}}

file_mounts:
  ~/minbert-search: .
  ~/.ray/auth_token: ~/.ray/auth_token # every node needs the same token
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

# These replace Ray's own set-up, which would install a nightly build.
setup_commands:
  - sudo apt-get update -qq && sudo apt-get install -y -qq python3-venv
  - python3 -m venv ~/venv
  - cd ~/minbert-search && ~/venv/bin/pip install --quiet -c constraints.txt -e '.[cluster]'
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
head_setup_commands:
  - >-
    grep -q MLFLOW_TRACKING_URI ~/.bashrc ||
    echo 'export MLFLOW_TRACKING_URI=http://127.0.0.1:5000 RAY_ADDRESS=auto' >> ~/.bashrc
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
  # Only the driver talks to MLflow, so it listens on loopback.
  - >-
    mkdir -p ~/mlflow && cd ~/mlflow && (curl -sf http://127.0.0.1:5000/health ||
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_DISABLE_TELEMETRY=true
    setsid -f mlflow server --host 127.0.0.1 --port 5000 --workers 1 > server.log 2>&1 < /dev/null)
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
