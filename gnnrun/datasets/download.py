"""Finds a built-in data set's files, downloading them once."""

import logging
import os
import sys
from contextlib import suppress
from pathlib import Path

import pooch
import requests
import tenacity
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from gnnrun.errors import DataError
from gnnrun.system.data_directory import get_data_directory
from gnnrun.system.files import write_atomically

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30
MAX_ATTEMPTS = 3
INITIAL_DELAY_SECONDS = 1  # doubles with each attempt
MAX_DELAY_SECONDS = 120  # a longer Retry-After is an error


def make_github_url(repository: str, commit: str, directory: str = "") -> str:
    return f"https://raw.githubusercontent.com/{repository}/{commit}/{directory}"


def get_local_path(dataset: str, url: str) -> Path:
    """Return the path at which `fetch_file` keeps ``url``."""
    return get_data_directory() / dataset / url.rpartition("/")[2]


def fetch_file(dataset: str, url: str) -> Path:
    """Return the local copy of ``url``, verified against hashes.txt if it is listed there.

    ``GNNRUN_MIRROR`` replaces the publishers with one server laid out like the data directory.
    """
    path = get_local_path(dataset, url)
    digests = _read_digests(f"{dataset}/{path.name}")
    if not path.exists():
        _download_file(dataset, url, path, digests)
    elif digests and pooch.file_hash(str(path)) not in digests:
        raise DataError(f"{path} is not the published file: its hash differs. Replace it: {url}")
    return path


def _download_file(dataset: str, url: str, path: Path, digests: set[str]) -> None:
    remedy = (
        f"Download {url} and save it as {path}, or set GNNRUN_DATA_DIR to a directory that has it."
    )
    if mirror := os.environ.get("GNNRUN_MIRROR"):
        url = f"{mirror.rstrip('/')}/{dataset}/{path.name}"
    log.info("Downloading %s", url)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as partial:
            downloader = pooch.HTTPDownloader(sys.stderr.isatty(), timeout=TIMEOUT_SECONDS)
            retrying = tenacity.Retrying(
                retry=tenacity.retry_if_exception(_is_transient),
                stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
                wait=_compute_retry_delay,
                before_sleep=lambda state: log.info(
                    "The download failed. Retrying in %g s.", state.upcoming_sleep
                ),
                reraise=True,
            )
            retrying(downloader, url, str(partial), None)
            if digests and pooch.file_hash(str(partial)) not in digests:
                raise DataError(f"The download of {path.name} has the wrong hash. {remedy}")
    except OSError as error:  # the HTTP client's errors included
        raise DataError(f"Can't fetch {path.name} ({_describe_error(error)}). {remedy}") from None


def _get_response(error: BaseException | None) -> requests.Response | None:
    return error.response if isinstance(error, requests.HTTPError) else None


def _parse_retry_after(error: BaseException | None) -> float:
    """Return the seconds that the response's ``Retry-After`` header asks for, or 0."""
    if (response := _get_response(error)) is not None:
        with suppress(InvalidHeader):
            return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    return 0


def _compute_retry_delay(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return max(INITIAL_DELAY_SECONDS * 2 ** (state.attempt_number - 1), _parse_retry_after(error))


def _is_transient(error: BaseException) -> bool:
    """Return whether ``error`` comes from the network or a busy server, so a retry may succeed."""
    if (response := _get_response(error)) is None:
        return isinstance(error, requests.RequestException)
    is_busy = response.status_code >= 500 or response.status_code in (408, 429)
    return is_busy and _parse_retry_after(error) <= MAX_DELAY_SECONDS


def _describe_error(error: OSError) -> str:
    if (response := _get_response(error)) is None:
        return error.strerror or type(error).__name__
    advice = f"; retry after {delay:.0f} s" if (delay := _parse_retry_after(error)) else ""
    return f"HTTP {response.status_code} {response.reason}{advice}"


def _read_digests(name: str) -> set[str]:
    """Return the SHA-256 digests that hashes.txt accepts for the file ``name``."""
    lines = Path(__file__).with_name("hashes.txt").read_text(encoding="utf-8").splitlines()
    return {digest for digest, listed_name in map(str.split, lines) if listed_name == name}


def validate_counts(dataset: str, **counts: tuple[object, object]) -> None:
    """Raise `DataError` unless each keyword's pair of (actual, published) values is equal."""
    for name, (actual, published) in counts.items():
        if actual != published:
            raise DataError(
                f"{get_data_directory() / dataset} holds {actual} {name}, where {published} were "
                "published. Delete its files to download them again."
            )
