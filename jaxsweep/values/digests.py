"""The one form of digest: the first 32 hexadecimal digits of a SHA-256."""

import hashlib
from typing import Any

LENGTH = 32


def digest(content: bytes | str) -> str:
    return short(hashlib.sha256(content.encode() if isinstance(content, str) else content))


def short(sha256: Any) -> str:
    return sha256.hexdigest()[:LENGTH]
