"""Logs as one JSON object a line, so that no text of a user's can forge a record."""

import json
import logging
import threading
from collections import Counter
from datetime import UTC, datetime
from typing import Any

_logger = logging.getLogger("tosaq")
_REPEATS_A_MINUTE = 5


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


class _FewRepeats(logging.Filter):
    """An outage, or a stranger who sends junk, must not fill the disk with one warning."""

    def __init__(self) -> None:
        super().__init__()
        self._lock, self._minute = threading.Lock(), 0
        self._seen: Counter[tuple[str, object]] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        facts = getattr(record, "facts", {"logger": record.name})
        kind = str(record.msg), facts.get("job_id")
        with self._lock:
            if self._minute != (minute := int(record.created // 60)):
                self._minute, self._seen = minute, Counter()
            self._seen[kind] += 1
            if self._seen[kind] == _REPEATS_A_MINUTE:
                record.facts = facts | {"repeats": "left out for the rest of this minute"}
            return self._seen[kind] <= _REPEATS_A_MINUTE


def start() -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_FewRepeats())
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
