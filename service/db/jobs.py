"""The life of a job. Each change of a job is one transaction with the events that tell of it."""

import json
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from dbos import DBOSClient, DBOSPortableJSONSerializer

from service import logs
from service.db.engine import insert_or
from service.db.tables import events, jobs, totals
from service.schemas import ACTIVE, Failure, Job

APPLICATION, QUEUE, WORKFLOW = "tosaq", "jobs", "run_job"
QUEUE_VERSION = "1"  # DBOS's default is a hash of the code, which strands jobs at each upgrade
MOST_CRASHES = 3

Row = sa.Row[*tuple[Any, ...]]
News = Sequence[tuple[str, dict[str, Any]]]

# Clients ask these many times a second, and building a query costs more than running it.
_BY_ID = jobs.select().where(jobs.c.id == sa.bindparam("id"))
_EVENTS_AFTER = (
    events.select()
    .where(events.c.job_id == sa.bindparam("id"), events.c.id > sa.bindparam("after"))
    .order_by(events.c.id)
    .limit(sa.bindparam("limit"))
)
_LAST_EVENTS = sa.select(jobs.c.id, jobs.c.last_event).where(
    jobs.c.id.in_(sa.bindparam("ids")), jobs.c.status.in_(ACTIVE)
)


class QueueFull(Exception):
    pass


@dataclass(frozen=True)
class Submission:
    id: str
    owner: str
    options: dict[str, Any]
    uploads: dict[str, str]
    idempotency_key: str | None
    request_digest: str | None
    parent_id: str | None
    runs_tensorflow: bool | None


class Jobs:
    def __init__(self, engine: sa.Engine, most_queued: int) -> None:
        self._engine, self._most_queued = engine, most_queued
        self._queue = DBOSClient(
            system_database_engine=engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=APPLICATION,
            retry_connection_errors=False,
        )

    def open_queue(self, workers: int, poll_seconds: float) -> None:
        self._queue.register_queue(
            QUEUE, worker_concurrency=workers, polling_interval_sec=poll_seconds
        )

    def get(self, job_id: str) -> Row | None:
        return self._first(_BY_ID, id=job_id)

    def by_idempotency_key(self, key: str) -> Row | None:
        return self._first(jobs.select().where(jobs.c.idempotency_key == key))

    def page(self, owner: str, before: tuple[float, str] | None, limit: int) -> Sequence[Row]:
        query = jobs.select().where(jobs.c.owner == owner)
        if before:
            query = query.where(sa.tuple_(jobs.c.created_at, jobs.c.id) < before)
        return self._all(query.order_by(jobs.c.created_at.desc(), jobs.c.id.desc()).limit(limit))

    def events_after(self, job_id: str, event_id: int, limit: int) -> Sequence[Row]:
        return self._all(_EVENTS_AFTER, id=job_id, after=event_id, limit=limit)

    def options_as_accepted(self, job_id: str) -> Any:
        """With the defaults of the release that took the job, and without later options."""
        first = self.events_after(job_id, 0, 1)
        return json.loads(first[0].data)["options"] if first else None

    def last_events(self, job_ids: Collection[str]) -> dict[str, int]:
        """For those jobs that are still active."""
        return {row.id: row.last_event for row in self._all(_LAST_EVENTS, ids=list(job_ids))}

    def passes(self, job: Row) -> list[str]:
        """The pass records of the last attempt, each as JSON."""
        query = sa.select(events.c.data).filter_by(job_id=job.id, attempt=job.attempt, name="pass")
        return [row.data for row in self._all(query.order_by(events.c.id))]

    def ids(self) -> set[str]:
        return {row.id for row in self._all(sa.select(jobs.c.id))}

    def finished_before(self, moment: float, limit: int) -> list[str]:
        query = sa.select(jobs.c.id).where(jobs.c.finished_at < moment).limit(limit)
        return [row.id for row in self._all(query)]

    def count(self, status: str) -> int:
        with self._engine.connect() as connection:
            return _count(connection, status)

    def totals(self) -> Sequence[Row]:
        return self._all(totals.select())

    def require_room(self) -> None:
        if self.count("queued") >= self._most_queued:
            raise QueueFull

    def add(self, submission: Submission) -> Row:
        """Queues a job, or returns the one that took the same idempotency key first."""
        blank = {"artifacts": [], "attempt": 0, "crashes": 0, "last_event": 1}
        insert = jobs.insert().returning(jobs)
        values = vars(submission) | blank | {"status": "queued", "created_at": time.time()}
        try:
            with self._engine.begin() as connection:
                job = connection.execute(insert, values).one()
                if _count(connection, "queued") > self._most_queued:
                    raise QueueFull
                _tell(connection, job, [], with_status=True)
                self._queue.enqueue_in_transaction(
                    connection,
                    {
                        "workflow_name": WORKFLOW,
                        "queue_name": QUEUE,
                        "workflow_id": job.id,
                        "app_version": QUEUE_VERSION,
                    },
                    job.id,
                )
        except sa.exc.IntegrityError:
            if first := self.by_idempotency_key(submission.idempotency_key or ""):
                return first
            raise
        _log(job)
        return job

    def start(self, job_id: str, after: Row | None) -> Row | None:
        """Begins the next attempt, unless the job is over or has moved on from `after`.

        A job that is found running has lost its process.
        """
        job = self.get(job_id)
        if job is None or job.status not in ACTIVE or (after and after.attempt != job.attempt):
            return None
        crashes = job.crashes + (job.status == "running")
        if crashes >= MOST_CRASHES:
            detail = (
                f"The job's process died {MOST_CRASHES} times. That is a fault of tosaq or of its"
                f" machine: report job {job.id}, whose log has the cause."
            )
            self.finish(job, Failure(code="crashed", detail=detail))
            return None
        return self._change(
            (jobs.c.id == job_id) & jobs.c.status.in_(ACTIVE),
            status="running",
            attempt=jobs.c.attempt + 1,
            crashes=crashes,
            started_at=time.time(),
            stage=None,
            progress=None,
            artifacts=[],
        )

    def still_runs(self, job: Row) -> bool:
        return self._first(sa.select(jobs.c.id).where(_this_attempt(job))) is not None

    def record(self, job: Row, news: News, **values: Any) -> None:
        self._change(_this_attempt(job), news, **values)

    def finish(self, job: Row, failure: Failure | None, news: News = (), **values: Any) -> None:
        if failure:
            values |= {"status": "failed", "error": failure.model_dump()}
        else:
            values |= {"status": "succeeded", "stage": None, "progress": None}
        self._change(_this_attempt(job), news, finished_at=time.time(), **values)

    def hand_back(self, job: Row) -> None:
        """Ends an attempt without holding it against the job."""
        self._change(_this_attempt(job), status="queued", stage=None, progress=None, artifacts=[])

    def cancel(self, job_id: str) -> None:
        active = (jobs.c.id == job_id) & jobs.c.status.in_(ACTIVE)
        self._change(active, status="canceled", finished_at=time.time())

    def delete(self, job_id: str) -> None:
        with self._engine.begin() as connection:
            connection.execute(jobs.delete().where(jobs.c.id == job_id))
        logs.info("job removed", job_id=job_id)

    def _change(self, which: sa.ColumnElement[bool], news: News = (), **values: Any) -> Row | None:
        with_status = "status" in values
        values["last_event"] = jobs.c.last_event + (len(news) + with_status)
        with self._engine.begin() as connection:
            update = jobs.update().where(which).values(values).returning(jobs)
            if (job := connection.execute(update).first()) is None:
                return None
            _tell(connection, job, news, with_status)
            _add_to_totals(connection, job, news)
        if with_status:
            _log(job)
        return job

    def _all(self, query: sa.Executable, **parameters: Any) -> Sequence[Row]:
        with self._engine.connect() as connection:
            return connection.execute(query, parameters).all()

    def _first(self, query: sa.Executable, **parameters: Any) -> Row | None:
        return next(iter(self._all(query, **parameters)), None)


def _this_attempt(job: Row) -> sa.ColumnElement[bool]:
    """False once the job is canceled, removed or taken over, which shuts its old worker out."""
    return sa.and_(jobs.c.id == job.id, jobs.c.attempt == job.attempt, jobs.c.status == "running")


def _count(connection: sa.Connection, status: str) -> int:
    return connection.execute(
        sa.select(sa.func.count()).where(jobs.c.status == status)
    ).scalar_one()


def _tell(connection: sa.Connection, job: Row, news: News, with_status: bool) -> None:
    if with_status:
        news = [*news, ("status", Job.of(job).model_dump(mode="json"))]
    shared = {"job_id": job.id, "attempt": job.attempt}
    rows = [
        shared | {"id": number, "name": name, "data": json.dumps(data | {"attempt": job.attempt})}
        for number, (name, data) in enumerate(news, job.last_event - len(news) + 1)
    ]
    connection.execute(events.insert(), rows)


def _add_to_totals(connection: sa.Connection, job: Row, news: News) -> None:
    spans = [("stage", data["name"], data["seconds"]) for name, data in news if name == "pass"]
    if job.finished_at:
        started_at = job.started_at or job.finished_at
        outcome = f"{job.status}:{job.error['code'] if job.error else ''}"
        spans.append(("stage", "queued", started_at - job.created_at))
        spans.append(("outcome", outcome, job.finished_at - started_at))
    # One order of rows for every worker, so that no two wait for each other.
    rows = [
        {"kind": kind, "name": name, "times": 1, "seconds": span}
        for kind, name, span in sorted(spans)
    ]
    if rows:
        insert = insert_or(connection, totals)
        sums = {name: totals.c[name] + insert.excluded[name] for name in ("times", "seconds")}
        connection.execute(
            insert.on_conflict_do_update(index_elements=totals.primary_key, set_=sums), rows
        )


def _log(job: Row) -> None:
    logs.info(f"job {job.status}", job_id=job.id, attempt=job.attempt, **job.error or {})
