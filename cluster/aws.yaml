# For Ray's launcher: `ray up cluster/aws.yaml`. GPU workers scale to zero. Fill in the image, the
# AMI, the subnet, the security group and the instance profile, as docs/runbook.md describes.
cluster_name: clinray
max_workers: 4
idle_timeout_minutes: 5
provider:
  type: aws
  region: us-east-1
  use_internal_ips: true
  # A stopped worker's disk could still hold what was spilled to it.
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu
docker:
  image: my-registry/clinray:0.1.0
  container_name: clinray
  run_options:
    - --ulimit nofile=65536:65536
    - --env-file /home/ubuntu/clinray.env
    - --env AWS_EC2_METADATA_DISABLED=false
    # max_workers times a worker's GPUs. With no worker up, Ray shows none.
    - --env CLINRAY_GPUS=4
  worker_run_options: [--gpus all]
# Each node fetches its variables, the token among them, so that no secret is in this file.
initialization_commands:
  - >-
    umask 077 && aws ssm get-parameter --region us-east-1 --name /clinray/env --with-decryption
    --query Parameter.Value --output text > /home/ubuntu/clinray.env
head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config: &node
      InstanceType: m7i.xlarge
      ImageId: ami-00000000000000000
      SubnetIds: [subnet-00000000000000000]
      SecurityGroupIds: [sg-00000000000000000]
      IamInstanceProfile: {Name: clinray}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      <<: *node
      InstanceType: g6.2xlarge
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
