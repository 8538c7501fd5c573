"""What a model is trained to predict."""

from gnnrun.tasks.edge.task import EdgeTask
from gnnrun.tasks.graph import GraphTask
from gnnrun.tasks.link.task import LinkTask
from gnnrun.tasks.node import NodeTask
from gnnrun.tasks.task import Scores, Task

__all__ = ["EdgeTask", "GraphTask", "LinkTask", "NodeTask", "Scores", "Task"]
