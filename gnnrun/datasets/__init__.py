"""The built-in datasets. Each is a function from its settings to a `Dataset`.

The names here are the ``_target_`` values of ``configs/dataset/``, which stored runs contain.
"""

from gnnrun.datasets.generated import generate_heterogeneous as synthetic_hetero
from gnnrun.datasets.generated import generate_homogeneous as synthetic
from gnnrun.datasets.heterogeneous import load_acm as acm
from gnnrun.datasets.heterogeneous import load_drug_disease as drug_disease
from gnnrun.datasets.heterogeneous import load_imdb as imdb
from gnnrun.datasets.homogeneous import load_amazon_photo as amazon_photo
from gnnrun.datasets.homogeneous import load_heterophilous as heterophilous
from gnnrun.datasets.homogeneous import load_planetoid as planetoid
from gnnrun.datasets.knowledge_graphs import load_grail as grail
from gnnrun.datasets.knowledge_graphs import load_knowledge_graph as knowledge_graph
from gnnrun.datasets.knowledge_graphs import load_rdf as rdf
from gnnrun.datasets.molecules import load_bace as bace
from gnnrun.datasets.molecules import load_esol as esol
from gnnrun.datasets.molecules import load_tu_mutag as tu_mutag
from gnnrun.datasets.protein_interactions import ppi
from gnnrun.datasets.temporal import load_bitcoin_otc as bitcoin_otc
from gnnrun.datasets.temporal import load_f1 as f1
from gnnrun.preprocessing.arrays import from_arrays
from gnnrun.preprocessing.tables.pipeline import from_tables

__all__ = [
    "acm",
    "amazon_photo",
    "bace",
    "bitcoin_otc",
    "drug_disease",
    "esol",
    "f1",
    "from_arrays",
    "from_tables",
    "grail",
    "heterophilous",
    "imdb",
    "knowledge_graph",
    "planetoid",
    "ppi",
    "rdf",
    "synthetic",
    "synthetic_hetero",
    "tu_mutag",
]
