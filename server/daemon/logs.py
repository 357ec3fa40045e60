"""The server's log, with one JSON object on each line."""

import json
import logging
from datetime import UTC, datetime

from sds.core.errors import SdsError
from sds.core.home.paths import Home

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


def error_text(home: Home, error: Exception, **about: object) -> str:
    """What the user is told. A fault of the server's own is logged with its traceback."""
    if isinstance(error, SdsError | OSError):
        return str(home.unusable(error) if isinstance(error, OSError) else error)
    logging.getLogger("sds.server").error("the server failed", exc_info=error, extra=about)
    return f"the server failed with {error!r}; see {home.server_log}"


def log_to_standard_error() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("sds").setLevel(logging.INFO)
