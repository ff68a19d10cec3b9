"""A node's log, as plain lines or as JSON."""

import datetime
import json
import logging


class JsonFormatter(logging.Formatter):
    def __init__(self, node: str) -> None:
        super().__init__()
        self._node = node

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.datetime.fromtimestamp(record.created, datetime.UTC).isoformat()
        level, message = record.levelname.lower(), super().format(record)
        return json.dumps({"time": time, "level": level, "node": self._node, "message": message})


def formatter(log_format: str, node: str) -> logging.Formatter:
    if log_format == "json":
        return JsonFormatter(node)
    return logging.Formatter(f"%(asctime)s {node.replace('%', '%%')}: %(message)s", "%H:%M:%S")
