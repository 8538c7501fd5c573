"""W&B's process-wide state: its settings, credentials, open runs and service process.

Any of it may belong to a program that calls gnnrun, so only what gnnrun started is stopped here.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gnnrun.system.redaction import redact_passwords


def _get_wandb_state() -> Any:
    """Return W&B's singleton. Unlike ``wandb.setup()``, this starts no service process."""
    from wandb.sdk import wandb_setup  # slow to import, and not needed when W&B is disabled

    return wandb_setup.singleton()


@contextmanager
def open_session(directory: Path | None = None) -> Iterator[None]:
    """Use W&B in the context, and then restore its state, the environment and ``sys.argv``.

    A session that starts here keeps its files in ``directory``, not in the home directory.
    """
    import wandb

    is_new_session = _get_wandb_state().settings_if_loaded is None
    original_names, original_argv = set(os.environ), sys.argv
    sys.argv = list(map(redact_passwords, sys.argv))  # W&B stores and uploads the command line
    # The service process takes these settings only from the environment.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    if is_new_session:
        os.environ.setdefault("WANDB_SILENT", "true")
    if is_new_session and directory:
        os.environ.setdefault("WANDB_DATA_DIR", str(directory))
        os.environ.setdefault("WANDB_CACHE_DIR", str(directory))
    try:
        yield
    finally:
        if is_new_session:
            with suppress(Exception, SystemExit):  # either can follow if the service has died
                wandb.teardown()
        sys.argv = original_argv
        for name in set(os.environ) - original_names:
            if name.startswith("WANDB_"):
                del os.environ[name]


def get_client_settings() -> Any:
    """Return what W&B has read from its settings files, the environment and ``wandb.setup``."""
    return _get_wandb_state().settings


def get_project_name(configured: str | None) -> str:
    return configured or get_client_settings().project or "gnnrun"


def get_active_run() -> Any:
    """Return the run that the calling program has open, or None."""
    import wandb

    return wandb.run or _get_wandb_state().most_recent_active_run


def release_run_id(run_id: str) -> None:
    """Release the ``run_id`` of a run that failed to start, which the service would keep."""
    _get_wandb_state().ensure_service().inform_finish(run_id=run_id)


def has_credentials() -> bool:
    """Use W&B's own lookup. ``wandb.login`` would also call the server, and can hang there."""
    from wandb.sdk.lib import wbauth

    credentials = wbauth.authenticate_session(
        host=get_client_settings().base_url, source="gnnrun", prompt=False, update_session=False
    )
    return credentials is not None
