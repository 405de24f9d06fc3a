"""Asking a cluster's nodes which files they can see."""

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
    connect()
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as OnNode

    look = ray.remote(_look)
    working = [n["NodeID"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]
    asked = [look.options(num_cpus=0, scheduling_strategy=OnNode(n, soft=True)) for n in working]
    try:
        # With no worker up, asking for a core makes the cluster start one.
        answers = ray.get([task.remote(path) for task in asked or [look]])
    except ray.exceptions.RayTaskError:
        answers = [(None, False)]
    if any(version != clinray.__version__ for version, _ in answers):
        raise UserError(
            f"The cluster's nodes do not all have clinray {clinray.__version__}. Install it there, "
            "or use `clinray submit`, which brings the code along."
        )
    return all(sees for _, sees in answers)


def _look(path: Location) -> tuple[str, bool]:
    try:
        return clinray.__version__, path.exists()
    except (StorageError, PermissionError):
        return clinray.__version__, False
