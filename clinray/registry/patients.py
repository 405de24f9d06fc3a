"""Which patients a model has learnt from, as keyed hashes in shared storage, not in MLflow."""

import hmac
import secrets
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from clinray.runtime.errors import UserError
from clinray.runtime.storage import shared, whole_or_nothing

FORMAT_VERSION = 1


def remember_patients(run_id: str, patients: pd.Series) -> None:
    hashes = pa.array(sorted(_hashes(patients.drop_duplicates())), pa.string())
    table = pa.table({"hash": hashes}, metadata={"clinray_format_version": str(FORMAT_VERSION)})
    with whole_or_nothing(_file(run_id)) as draft:
        pq.write_table(table, draft)


def were_seen(run_id: str, patients: pd.Series) -> pd.Series:
    if not _file(run_id).exists():
        raise UserError(
            f"The list of patients that run {run_id} trained on is not in {shared('patients')}. "
            "Set CLINRAY_STORAGE as it was when the model was trained."
        )
    return _hashes(patients).isin(pq.read_table(_file(run_id))["hash"].to_pandas())


def _file(run_id: str) -> Path:
    return shared("patients") / f"{run_id}.parquet"


def _hashes(patients: pd.Series) -> pd.Series:
    key_file = shared("patients") / "key"
    with FileLock(key_file.with_suffix(".lock")):
        if not key_file.exists():
            with whole_or_nothing(key_file) as draft:
                draft.write_bytes(secrets.token_bytes(32))
    key = key_file.read_bytes()
    return patients.map(lambda patient: hmac.digest(key, patient.encode(), "sha256").hex()[:32])
