"""The directory that caches downloaded data sets and text embeddings."""

import os
from pathlib import Path

import pooch


def get_data_directory() -> Path:
    """Return ``GNNRUN_DATA_DIR``, or the user's cache directory if it is unset."""
    return Path(os.environ.get("GNNRUN_DATA_DIR") or pooch.os_cache("gnnrun")).expanduser()
