"""Layers, and the encoder that stacks them. A layer also takes a plain ``DGLGraph``.

To add a layer, subclass `Layer` and name it as the ``_target_`` of ``configs/model/NAME.yaml``. A
run loads without ``trust`` only if that target is ``gnnrun.models.CLASS``, listed in ``__all__``.
"""

from gnnrun.models.config import EncoderConfig
from gnnrun.models.encoder import Encoder
from gnnrun.models.layers.gat import GAT
from gnnrun.models.layers.gatv2 import GATv2
from gnnrun.models.layers.gcn import GCN
from gnnrun.models.layers.layer import DGLLayer, Layer
from gnnrun.models.layers.mlp import MLP
from gnnrun.models.layers.rgat import RGAT
from gnnrun.models.layers.rgcn import RGCN
from gnnrun.models.layers.rsage import RSAGE
from gnnrun.models.layers.sage import SAGE
from gnnrun.models.nbfnet import NBFNet

__all__ = [
    "GAT",
    "GCN",
    "MLP",
    "RGAT",
    "RGCN",
    "RSAGE",
    "SAGE",
    "DGLLayer",
    "Encoder",
    "EncoderConfig",
    "GATv2",
    "Layer",
    "NBFNet",
]
