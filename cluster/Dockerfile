# One image for the head, the workers and the nightly CronJob. PyPI's torch brings its own CUDA.
#
#     docker build -f cluster/Dockerfile -t clinray:0.1.0 .
FROM python:3.11-slim
# torch.compile needs a compiler, KubeRay's probes need wget, and Ray's launcher needs ssh and rsync.
RUN apt-get update && apt-get install -y --no-install-recommends g++ openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/clinray
COPY pyproject.toml requirements.lock README.md ./
COPY clinray clinray
COPY jobs jobs
RUN pip install --no-cache-dir --constraint requirements.lock .

ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    AWS_EC2_METADATA_DISABLED=true \
    MLFLOW_DISABLE_TELEMETRY=true \
    HF_HUB_DISABLE_TELEMETRY=1
RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
# Without this file, the head probes three clouds' metadata addresses.
RUN echo '{}' > ray_bootstrap_config.yaml
