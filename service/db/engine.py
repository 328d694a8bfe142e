"""Opens the database and brings its tables up to date."""

import sqlite3
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from dbos import DBOS
from sqlalchemy.dialects import postgresql, sqlite

DATABASE_ERRORS = (
    sa.exc.OperationalError,
    sa.exc.InterfaceError,
    sa.exc.InternalError,
    sa.exc.TimeoutError,
)
_OLDEST_SQLITE = (3, 35)  # the first with RETURNING
_MIGRATION_LOCK = int.from_bytes(b"tosaq")


def open_database(url: str) -> sa.Engine:
    if url.startswith("sqlite"):
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise OSError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and tosaq needs"
                f" {'.'.join(map(str, _OLDEST_SQLITE))} or later. Upgrade it, or use PostgreSQL."
            )
        engine = sa.create_engine(
            url,
            pool_size=20,
            max_overflow=60,
            connect_args={"timeout": 30, "isolation_level": "IMMEDIATE"},
        )
        sa.event.listen(engine, "connect", _prepare_sqlite)
        lock = "BEGIN IMMEDIATE"
    else:
        engine = sa.create_engine(
            sa.make_url(url).set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            pool_timeout=10,
            connect_args={"connect_timeout": 5, "tcp_user_timeout": 10_000},
        )
        sa.event.listen(engine, "connect", _prepare_postgresql)
        lock = f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"

    with engine.begin() as connection:
        connection.exec_driver_sql(lock)  # several processes may start at once
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "service.db:migrations")
        command.upgrade(config, "head")
    DBOS.migrate(url)
    return engine


def insert_or(connection: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that can take ON CONFLICT, which SQLAlchemy offers only by dialect."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _prepare_postgresql(connection: Any, _: object) -> None:
    # A machine that vanishes inside a transaction must not keep its job's row locked.
    connection.execute("SET idle_in_transaction_session_timeout = '10s'")
    connection.commit()
