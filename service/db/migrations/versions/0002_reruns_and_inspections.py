"""A job's parent, verdict and leave to run TensorFlow; and inspections."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("parent_id", sa.String))
    op.add_column("jobs", sa.Column("verdict", sa.JSON))
    op.add_column("jobs", sa.Column("runs_tensorflow", sa.Boolean))
    op.create_table(
        "inspections",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("options", sa.JSON, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("is_taken", sa.Boolean, nullable=False),
        sa.Column("outcome", sa.JSON),
    )
