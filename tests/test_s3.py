"""Every input and output on S3, and the lease that keeps runs apart there."""

import gzip
import io
import time

import boto3
import pandas as pd
import pyarrow as pa
import pytest
from botocore.stub import Stubber

import clinray
from clinray import UserError
from clinray.encoder.hub import find_encoder
from clinray.pipelines.demo import ENCODER
from clinray.records.outputs import claim
from clinray.registry.versions import find_model
from clinray.runtime import locks, s3
from clinray.runtime.files import copy_tree, files_under, parquet_bytes, publish

ROWS = pa.schema([("id", pa.string())])


def read(folder):
    parts = [pd.read_parquet(io.BytesIO((folder / n).read_bytes())) for n in files_under(folder)]
    rows = pd.concat(parts)
    return rows.sort_values(rows.columns[0], kind="stable", ignore_index=True)


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3)
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.3)


def test_a_folder_of_mixed_formats_scores_as_on_a_disk(ngram, bucket, new_notes, save, tmp_path):
    forms = {
        "day=1/a b+c.csv.gz": gzip.compress(new_notes[:10].to_csv(index=False).encode()),
        "day=2/b.parquet": parquet_bytes(pa.Table.from_pandas(new_notes[10:20])),
        "c.jsonl": new_notes[20:].to_json(orient="records", lines=True).encode(),
        "_SUCCESS": b"",
    }
    for name, content in forms.items():
        (bucket / "notes" / name).write_bytes(content)
    (bucket / "notes-old/d.csv").write_bytes(b"not of this prefix")
    copy_tree(find_model("words/1", tmp_path).bundle.folder, bucket / "model")

    here = clinray.score("words/1", save(new_notes), tmp_path / "out")
    there = clinray.score(bucket / "model", f"{bucket}/notes/", bucket / "notes/out")
    same = ["example_id", "prediction", "p_1", "input_hash"]
    pd.testing.assert_frame_equal(read(there.predictions)[same], read(here.predictions)[same])
    again = clinray.score(bucket / "model", bucket / "notes", bucket / "notes/out")
    assert (again.scored, again.skipped) == (0, len(new_notes))
    queue = clinray.review_export(bucket / "notes/out", bucket / "notes", bucket / "queue.xlsx")
    assert queue.unsure == here.needs_review


def test_a_hospital_is_written_ingested_and_built_on_s3(bucket, tmp_path):
    built = []
    for root in (tmp_path, bucket):
        clinray.synth(root / "mimic", format="mimic3", patients=60, seed=1)
        for _ in range(2):  # the second replaces the first
            clinray.ingest(root / "mimic", root / "records")
        clinray.cohort("opioid-prescription", root / "records", root / "cohort")
        built.append(read(root / "cohort/examples"))
    pd.testing.assert_frame_equal(*built)
    assert len(files_under(bucket / "records")) <= len(files_under(tmp_path / "records")) + 1


def test_a_task_its_labels_and_its_encoder_can_be_on_s3(bucket, labelled, cli):
    copy_tree(find_encoder(ENCODER), bucket / "bert")
    (bucket / "notes.csv").write_bytes(
        labelled[["note_id", "patient_id", "text"]].to_csv().encode()
    )
    (bucket / "labels.csv").write_bytes(labelled[["note_id", "heart_failure"]].to_csv().encode())
    (bucket / "task.yaml").write_bytes(
        b"{name: far, label: {file: labels.csv, column: heart_failure}, costs: {review: 1}}"
    )
    built = clinray.cohort(bucket / "task.yaml", bucket / "notes.csv", bucket / "cohort")
    assert built.labels["heart_failure"]["1"] == labelled["heart_failure"].sum()
    places = ["--data", bucket / "notes.csv", "--encoder", bucket / "bert", "--out", bucket / "v"]
    assert cli("embed", *places, "--json").json["embeddings"] == f"{bucket}/v/embeddings"
    assert len(read(bucket / "v/embeddings")) == len(labelled)


@pytest.mark.parametrize(
    ("data", "variable", "message"),
    [
        ("s3://clinray/nothing", {}, "does not exist"),
        ("s3://no-such-bucket/notes", {}, "NoSuchBucket.* create it"),
        ("s3://clinray/notes", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "Check the AWS credentials"),
        ("s3://clinray/notes", {"AWS_ENDPOINT_URL": "localhost:1"}, "is no URL"),
    ],
)
def test_a_failed_request_is_told_as_what_it_is(
    bucket, tmp_path, monkeypatch, data, variable, message
):
    for name, value in variable.items():
        monkeypatch.setenv(name, value)
    s3.client.cache_clear()
    with pytest.raises(UserError, match=message):
        clinray.ingest(data, tmp_path / "out")


def test_two_slashes_are_kept_in_a_folder_and_never_passed_over_within_one(monkeypatch):
    folder = s3.S3Path.parse("s3://b/exports//night/")
    assert (folder / "a.csv").key == "exports//night/a.csv"
    assert (folder / "a.csv").parent / "../day" == s3.S3Path("b", "exports//day")
    entry = {"Key": "exports//night/a.csv", "Size": 1, "LastModified": pd.Timestamp(0), "ETag": ""}
    monkeypatch.setattr(s3.S3Path, "objects", lambda _: [entry])  # MinIO refuses such keys
    assert list(files_under(folder)) == ["a.csv"]
    with pytest.raises(UserError, match="a step that is empty"):
        files_under(s3.S3Path("b", "exports"))


@pytest.mark.parametrize("endpoint", ["s3.amazonaws.com", "s3-fips.us-east-1.amazonaws.com"])
def test_checkpoints_go_to_the_buckets_region_and_the_chosen_endpoint(monkeypatch, endpoint):
    client = boto3.Session("id", "key").client(
        "s3", "us-east-1", endpoint_url=f"https://{endpoint}"
    )
    monkeypatch.setattr(s3, "client", lambda: client)
    monkeypatch.setattr("pyarrow.fs.S3FileSystem", dict)
    with Stubber(client) as stub:
        stub.add_response("head_bucket", {"BucketRegion": "us-west-2"})
        given = s3.arrow_filesystem(s3.S3Path("bucket", "runs"))
    override = f"https://{endpoint}" if "fips" in endpoint else None
    assert given == {"region": "us-west-2", "endpoint_override": override}


def test_a_second_run_is_refused_for_as_long_as_the_first_lives(bucket, short_lease):
    with claim(bucket, {}):
        time.sleep(locks.LEASE_SECONDS + 1)
        with pytest.raises(UserError, match="Another run is writing"), claim(bucket, {}):
            pass
    with claim(bucket, {}) as output:
        output.parts("rows", ROWS).add(pa.table({"id": ["a"]}))
    assert read(bucket / "rows")["id"].tolist() == ["a"]


def test_a_silent_run_is_waited_out_and_can_then_publish_nothing(bucket, short_lease, monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 600)
    with claim(bucket, {}) as stalled:
        late, blind = stalled.parts("rows", ROWS), stalled.parts("rows", ROWS)
        assert not late.sizes and not blind.sizes
        with claim(bucket, {}) as successor:
            with pytest.raises(UserError, match="another has taken over"):
                late.add(pa.table({"id": ["late"]}))
            successor.parts("rows", ROWS).add(pa.table({"id": ["a"]}))
        blind.check_lock = lambda: None  # as if it had stalled just after the check
        with pytest.raises(UserError, match="Another run has added"):
            blind.add(pa.table({"id": ["blind"]}))
    assert read(bucket / "rows")["id"].tolist() == ["a"]


def test_a_write_whose_answer_was_lost_is_no_conflict(bucket):
    for _ in range(2):
        publish(bucket / "part", b"rows", new=True)
    with locks.Lease(bucket / "lock").held("refused", wait=False) as lease:
        unheard = lease.etag
        lease.renew()
        lease.etag = unheard
        lease.renew()
        assert lease.etag != unheard


def test_a_store_that_ignores_conditions_is_refused(bucket, monkeypatch):
    def put_anyway(path, content, _):
        return path.request("put_object", Body=content)["ETag"]

    monkeypatch.setattr(s3.S3Path, "put_if", put_anyway)
    with pytest.raises(UserError, match="ignores conditional writes"), claim(bucket, {}):
        pass
