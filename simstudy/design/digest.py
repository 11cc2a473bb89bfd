"""The one stable hash behind streams, fingerprints and file names."""

import hashlib
from pathlib import Path


def digest(*parts: object) -> str:
    """Sixteen hex digits that depend only on the parts' text, on every machine."""
    text = "\0".join(map(str, parts))
    return bytes_digest(text.encode("utf-8", "surrogatepass"))


def bytes_digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
