"""Seeds that depend on what is being done, not on what was done before it."""

import hashlib
import json
from typing import Any


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def derive_seed(*parts: int | str) -> int:
    return int(digest(parts)[:15], 16)
