"""One JSON object for each line of the log."""

import json
import logging
from datetime import UTC, datetime

_FIELDS = ("job", "replica", "dataset", "reason", "error")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        } | {name: value for name in _FIELDS if (value := getattr(record, name, None))}
        return json.dumps(
            line | ({"traceback": self.formatException(record.exc_info)} if record.exc_info else {})
        )


def log_to_standard_error() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("sds").setLevel(logging.INFO)
