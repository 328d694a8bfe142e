"""What the API and the workers share."""

from service.db.engine import DATABASE_ERRORS, open_database
from service.db.inspections import Inspections
from service.db.jobs import Jobs
from service.db.workers import Heartbeats
from service.scratch import Scratch
from service.settings import Settings
from service.store import STORE_ERRORS, open_store

OUTAGES = (*DATABASE_ERRORS, *STORE_ERRORS)


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        home = settings.data_dir.resolve()
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.scratch = Scratch(home / "scratch")
        self.store = open_store(settings.store_url or (home / "store").as_uri())
        self.engine = open_database(settings.database_url or f"sqlite:///{home}/tosaq.sqlite")
        self.jobs = Jobs(self.engine, settings.max_queued_jobs)
        self.inspections = Inspections(self.engine)
        self.heartbeats = Heartbeats(self.engine, settings.takeover_seconds)
        self.heartbeats.forget(self.scratch.last_process_id)

    def remove(self, job_id: str) -> None:
        """The row goes last, so that a removal that fails halfway can be repeated."""
        self.jobs.cancel(job_id)
        self.store.remove(job_id)
        self.jobs.delete(job_id)

    def remove_inspection(self, id: str) -> None:
        self.store.remove(id)
        self.inspections.delete(id)
