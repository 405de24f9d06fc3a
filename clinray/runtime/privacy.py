"""Switches that keep the libraries from calling out.

Several are read on import, so the modules that front Ray, MLflow and the model hub call
`keep_private` first and import their library afterwards.
"""

import os

NO_CALLS_OUT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # With statistics off, Ray still posts one report, unless this is not a URL.
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    # Under `uv run`, Ray would upload the current directory, notes and all.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    # MLflow would copy the current directory's project files into the model.
    "MLFLOW_UV_AUTO_DETECT": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DISABLE_SAFETENSORS_CONVERSION": "1",
    "USE_HUB_KERNELS": "0",
}


def keep_private() -> None:
    """Set every switch that the user has not set."""
    for name, value in NO_CALLS_OUT.items():
        os.environ.setdefault(name, value)
