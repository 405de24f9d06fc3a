"""Asking a cluster's nodes which files they can see."""

from pathlib import Path

import clinray
from clinray.runtime.cluster import connect, on_cluster
from clinray.runtime.errors import StorageError, UserError
from clinray.runtime.files import Location


def require_shared(work: Location) -> None:
    """Refuse, before any work, a cluster whose nodes cannot read the working folder."""
    if on_cluster():
        (work / "probe").write_bytes(b"")
        if not seen_by_workers(work / "probe"):
            raise UserError(
                f"The cluster's nodes cannot all read {work.parent}. Set CLINRAY_STORAGE to an "
                "s3:// path, with AWS credentials on every node, or to a folder that all mount."
            )


def seen_by_workers(path: Location) -> bool:
    """A folder on a disk must have been made. An empty prefix on S3 is seen as empty."""
    cluster = connect()
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as OnNode

    look = ray.remote(_look)
    working = [n["NodeID"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]
    asked = [look.options(num_cpus=0, scheduling_strategy=OnNode(n, soft=True)) for n in working]
    # Asking for what no live node has makes the cluster start one. S3 is the same from all.
    if isinstance(path, Path) and cluster.gpus and not ray.cluster_resources().get("GPU"):
        asked.append(look.options(num_gpus=1))
    try:
        answers = ray.get([task.remote(path) for task in asked or [look]])
    except ray.exceptions.RayTaskError:
        answers = [(None, None)]
    if any(version != clinray.__version__ for version, _ in answers):
        raise UserError(
            f"The cluster's nodes do not all have clinray {clinray.__version__}. Install it there, "
            "or use `clinray submit`, which brings the code along."
        )
    return {exists for _, exists in answers} == {path.exists()}


def _look(path: Location) -> tuple[str, bool | None]:
    try:
        return clinray.__version__, path.exists()
    except (StorageError, PermissionError):
        return clinray.__version__, None
