"""Python's parser, safe to call from threads."""

import ast
import threading
from typing import Any

_lock = threading.Lock()


def parse_python(text: str, mode: str = "exec") -> Any:
    """Some releases of CPython count the depth of all threads' trees together, and then fail."""
    with _lock:
        return ast.parse(text, mode=mode)
