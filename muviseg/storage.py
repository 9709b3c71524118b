"""What a command needs in order to resume: keys for its results, and files that are whole or absent."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO


def key(*inputs: Any) -> str:
    """A digest of JSON values."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:24]


@contextmanager
def replacing(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """A file that takes the place of `path` once it is complete."""
    unfinished = path.with_name(f".{path.name}.partial")
    try:
        with unfinished.open("w", newline="", encoding=encoding, errors="replace") as file:
            yield file
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def save(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text)
