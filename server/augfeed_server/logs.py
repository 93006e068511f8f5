"""Log lines. Names from datasets and trainers cannot break a line or drive a terminal."""

import logging

from augfeed_server.datasets import printable

_PACKAGES = ("augfeed", "augfeed_augment", "augfeed_server")


class _Lines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return f"{self.formatTime(record, '%H:%M:%S')} {level}{printable(record.message)}"


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines())
    logging.basicConfig(handlers=[handler], force=True)
    for package in _PACKAGES:
        logging.getLogger(package).setLevel(logging.INFO)
