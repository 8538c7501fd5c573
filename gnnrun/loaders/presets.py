"""The choices of ``loader=``. Each declares the settings that it passes to the one `Loader`."""

from typing import Annotated

import torch
from pydantic import Field

from gnnrun.errors import ConfigError
from gnnrun.loaders.loader import Loader, ModelSpec
from gnnrun.sampling.settings import TEMPORAL_BATCH_SIZE, require_time
from gnnrun.system.bounds import Count, Natural

Fanout = Annotated[int, Field(ge=-1)]

MAX_WORKERS = 4


class FullLoader(Loader):
    """Trains on whole graphs. With time, it takes the defaults of `TemporalLoader`."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)


class NeighborLoader(Loader):
    """Trains on ``batch_size`` examples of one graph, with ``fanout`` edges into each node."""

    sparse_updates = True

    def __init__(
        self,
        spec: ModelSpec,
        fanout: Fanout | list[Fanout] = 10,
        batch_size: Count = 1024,
        workers: Natural | None = None,
    ) -> None:
        if workers is None:
            on_cpu = spec.encoder.device.type == "cpu"
            workers = 0 if on_cpu else min(torch.get_num_threads() - 1, MAX_WORKERS)
        super().__init__(spec, fanout, batch_size, workers)
        if spec.task.needs_full_graphs:
            raise ConfigError("This task pools whole graphs, so it needs loader=full.")


class TemporalLoader(Loader):
    """Samples a neighbourhood for each example from before its time."""

    def __init__(
        self,
        spec: ModelSpec,
        fanout: Fanout | list[Fanout] | None = None,
        batch_size: Count = TEMPORAL_BATCH_SIZE,
    ) -> None:
        require_time(spec.schema)
        super().__init__(spec, fanout, batch_size)
