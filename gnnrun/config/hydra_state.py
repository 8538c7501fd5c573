"""Hydra keeps its state in globals, which a program that calls gnnrun may be using too."""

from collections.abc import Iterator
from contextlib import contextmanager

from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobRuntime
from hydra.version import VersionBase
from omegaconf import OmegaConf
from omegaconf.basecontainer import BaseContainer

HYDRA_ENTRIES = ("hydra", "_dummy_empty_config_.yaml")  # in its store of structured configs


@contextmanager
def preserve_hydra_state() -> Iterator[None]:
    """Let the block initialize Hydra again, and restore the caller's state after it."""
    app, version, job = GlobalHydra.instance(), VersionBase.instance(), JobRuntime()
    previous_state = app.hydra, version.version_base, job.conf
    # Hydra would validate our files against a caller's schema of the same name.
    store = ConfigStore.instance().repo
    schemas = {name: store.pop(name) for name in list(store) if name not in HYDRA_ENTRIES}
    # Hydra replaces resolvers such as `now`, and OmegaConf has no public way to read one.
    resolvers = dict(BaseContainer._resolvers)
    app.hydra, job.conf = None, OmegaConf.create()
    try:
        yield
    finally:
        GlobalHydra.set_instance(app)
        app.hydra, version.version_base, job.conf = previous_state
        store.update(schemas)
        BaseContainer._resolvers.clear()
        BaseContainer._resolvers.update(resolvers)
