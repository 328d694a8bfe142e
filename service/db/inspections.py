"""Hands an upload from an API process to a worker, and the worker's findings back.

An inspection lives only as long as the request that waits for it, so nothing here is retried.
"""

import time
from typing import Any

import sqlalchemy as sa

from service.db.jobs import Row
from service.db.tables import inspections

# A survey takes no job options. Its row has this one in their place, which names the part sent.
SURVEYED = "surveyed_part"


class Inspections:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def add(self, id: str, options: dict[str, Any], seconds: float) -> None:
        values = {"options": options, "expires_at": time.time() + seconds, "is_taken": False}
        self._write(inspections.insert().values(id=id, **values))

    def get(self, id: str) -> Row | None:
        return self._first(inspections.select().where(inspections.c.id == id))

    def count(self) -> int:
        row = self._first(sa.select(sa.func.count()).where(inspections.c.expires_at > time.time()))
        return int(row[0]) if row else 0

    def take(self) -> Row | None:
        """The one that has waited longest, which no other worker will get."""
        is_free = ~inspections.c.is_taken
        waiting = inspections.select().where(is_free).order_by(inspections.c.expires_at).limit(1)
        while row := self._first(waiting):
            claim = inspections.update().where(is_free, inspections.c.id == row.id)
            if self._write(claim.values(is_taken=True)):
                return row
        return None

    def answer(self, id: str, outcome: dict[str, Any]) -> None:
        self._write(inspections.update().where(inspections.c.id == id).values(outcome=outcome))

    def expired(self) -> list[str]:
        """Those whose API process went away without removing them."""
        query = sa.select(inspections.c.id).where(inspections.c.expires_at < time.time())
        with self._engine.connect() as connection:
            return list(connection.scalars(query))

    def delete(self, id: str) -> None:
        self._write(inspections.delete().where(inspections.c.id == id))

    def _first(self, query: sa.Executable) -> Row | None:
        with self._engine.connect() as connection:
            return connection.execute(query).first()

    def _write(self, statement: sa.Executable) -> int:
        with self._engine.begin() as connection:
            return connection.execute(statement).rowcount
