"""Logs as one JSON object a line, so that no text of a user's can forge a record."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

_logger = logging.getLogger("tosaq")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "facts", {"logger": record.name}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def start() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)
    queue_logger = logging.getLogger("dbos")
    queue_logger.handlers, queue_logger.propagate = [handler], False  # or DBOS adds its own


def info(message: str, **facts: Any) -> None:
    _logger.info(message, extra={"facts": facts})


def warning(message: str, **facts: Any) -> None:
    _logger.warning(message, extra={"facts": facts})
