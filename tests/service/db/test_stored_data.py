"""Data directories of earlier releases still open. Add an archive here with each new revision."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from service.db.engine import open_database
from service.db.tables import metadata
from tests.service.harness import STEERED, Process, model_digests, serving

ARCHIVES = sorted(Path(__file__).parent.glob("data-*.tar.gz"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_old_jobs_can_be_read_and_unfinished_ones_finish(archive, tmp_path, undisturbed):
    shutil.unpack_archive(archive, tmp_path / "data", filter="data")
    with serving(tmp_path, STEERED, api_keys="stored", retention_days=36500) as service:
        jobs = {job["model_name"]: job for job in service.http.get("/jobs").json()["jobs"]}
        assert jobs["failed"]["error"]["detail"]

        old = jobs["succeeded"]
        digests = {
            name: hashlib.sha256(file).hexdigest() for name, file in service.download(old).items()
        }
        assert digests == {artifact["name"]: artifact["sha256"] for artifact in old["artifacts"]}
        assert list(service.events(old["id"]))[-1][2]["status"] == "succeeded"
        last = service.http.get(f"/jobs/{old['id']}/passes").json()[-1]
        assert "tosa." in service.http.get(f"/jobs/{old['id']}/passes/{last['index']}/ir").text

        rerun = service.http.post(f"/jobs/{old['id']}/rerun").json()
        assert old["options"]["scheme"] == rerun["options"]["scheme"] == "int8"
        assert (old["parent_id"], rerun["parent_id"]) == (None, old["id"])
        for job in (jobs["running"], jobs["queued"], rerun):
            assert model_digests(service.wait(job["id"])) == undisturbed


def test_a_key_from_a_release_with_fewer_options_still_finds_its_job(tmp_path):
    def digest(value):
        return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()

    shutil.unpack_archive(ARCHIVES[0], tmp_path / "data", filter="data")
    with closing(sqlite3.connect(tmp_path / "data" / "tosaq.sqlite")) as database, database:
        query = "SELECT job_id, data, owner FROM events JOIN jobs ON job_id = jobs.id"
        job_id, first, owner = database.execute(f"{query} WHERE events.id = 1").fetchone()
        request = [json.loads(first)["options"], {"model": hashlib.sha256(b"m").hexdigest()}]
        database.execute(
            "UPDATE jobs SET idempotency_key = ?, request_digest = ? WHERE id = ?",
            (digest([owner, "key"]), digest(request), job_id),
        )
    with serving(tmp_path, api_keys="stored", workers=0) as service:
        assert service.submit(b"m", None, {"Idempotency-Key": "key"}) == job_id


def test_the_revisions_make_todays_tables(tmp_path):
    def is_ours(name, kind, _):
        return kind != "table" or name in metadata.tables

    engine = open_database(f"sqlite:///{tmp_path}/new.sqlite")
    with engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"include_name": is_ours})
        assert compare_metadata(context, metadata) == []
        assert f"data-{context.get_current_revision()}.tar.gz" in [path.name for path in ARCHIVES]
    engine.dispose()


def test_a_later_releases_database_is_refused(tmp_path):
    shutil.unpack_archive(ARCHIVES[-1], tmp_path / "data", filter="data")
    with closing(sqlite3.connect(tmp_path / "data" / "tosaq.sqlite")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    with Process("worker", tmp_path) as refused:
        assert refused.process.wait(60) == 1
        assert "Upgrade tosaq" in refused.output()


def test_an_sqlite_that_is_too_old_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(OSError, match=r"needs 3\.35 or later"):
        open_database(f"sqlite:///{tmp_path}/new.sqlite")
