"""Convert the keyword arguments of the public functions to a run's settings."""

import json
import os
from typing import Any

PathLike = str | os.PathLike[str]


def collect_settings(**settings: Any) -> dict[str, Any]:
    """Return the `settings` that are not None, with paths as strings."""
    return json.loads(
        json.dumps({key: value for key, value in settings.items() if value is not None}, default=os.fspath)
    )
