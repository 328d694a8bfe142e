"""The tables as they are today. A change here needs a revision in migrations/versions."""

import sqlalchemy as sa

metadata = sa.MetaData()

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("owner", sa.String, nullable=False),  # the key's digest; empty without keys
    sa.Column("idempotency_key", sa.String, unique=True),
    sa.Column("request_digest", sa.String),
    sa.Column("status", sa.String, nullable=False),
    sa.Column("stage", sa.String),
    sa.Column("progress", sa.JSON),
    sa.Column("created_at", sa.Double, nullable=False),  # times are seconds since the epoch
    sa.Column("started_at", sa.Double),
    sa.Column("finished_at", sa.Double),
    sa.Column("options", sa.JSON, nullable=False),
    sa.Column("uploads", sa.JSON, nullable=False),  # file names by part
    sa.Column("error", sa.JSON),
    sa.Column("artifacts", sa.JSON, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("crashes", sa.Integer, nullable=False),
    sa.Column("last_event", sa.Integer, nullable=False),
    sa.Column("parent_id", sa.String),  # no foreign key, as a rerun outlives its parent
    sa.Column("verdict", sa.JSON),
    sa.Column("runs_tensorflow", sa.Boolean),  # as the API that took the job ruled, if it did
    sa.Index("jobs_by_owner", "owner", "created_at", "id"),
    sa.Index("jobs_by_status", "status", "finished_at"),
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("job_id", sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("name", sa.String, nullable=False),
    sa.Column("data", sa.Text, nullable=False),
)

inspections = sa.Table(
    "inspections",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("options", sa.JSON, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
    sa.Column("is_taken", sa.Boolean, nullable=False),
    sa.Column("outcome", sa.JSON),  # {"found": ...} or {"failure": ...}
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),  # by the database's clock
)

# Kept apart from the jobs, so that removing jobs never turns a counter back.
totals = sa.Table(
    "totals",
    metadata,
    sa.Column("kind", sa.String, primary_key=True),
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("times", sa.BigInteger, nullable=False),
    sa.Column("seconds", sa.Double, nullable=False),
)
