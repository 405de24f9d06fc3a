"""Which patients a model has learnt from, as keyed hashes in shared storage, not in MLflow."""

import hmac
import secrets
from contextlib import suppress

import pandas as pd
import pyarrow as pa
from filelock import FileLock

from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, open_parquet, parquet_bytes, publish
from clinray.runtime.storage import home, shared

FORMAT_VERSION = 1


def remember_patients(run_id: str, patients: pd.Series) -> None:
    hashes = pa.array(sorted(_hashes(patients.drop_duplicates())), pa.string())
    table = pa.table({"hash": hashes}, metadata={"clinray_format_version": str(FORMAT_VERSION)})
    publish(_file(run_id), parquet_bytes(table))


def were_seen(run_id: str, patients: pd.Series) -> pd.Series:
    if not _file(run_id).is_file():
        raise UserError(
            f"The list of patients that run {run_id} trained on is not in {shared('patients')}. "
            "Set CLINRAY_STORAGE as it was when the model was trained."
        )
    return _hashes(patients).isin(open_parquet(_file(run_id)).read()["hash"].to_pandas())


def _file(run_id: str) -> Location:
    return shared("patients") / f"{run_id}.parquet"


def _hashes(patients: pd.Series) -> pd.Series:
    key_file = shared("patients") / "key"
    if not key_file.is_file():
        with FileLock(home() / "key.lock"), suppress(FileExistsError):
            publish(key_file, secrets.token_bytes(32), new=True)
    key = key_file.read_bytes()
    return patients.map(lambda patient: hmac.digest(key, patient.encode(), "sha256").hex()[:32])
