"""Molecules with a label each: ESOL and BACE from MoleculeNet, and MUTAG from TUDataset."""

import numpy as np
import pyarrow as pa
import torch

from gnnrun.datasets.builders import make_table_loader
from gnnrun.datasets.download import fetch_file, make_github_url, validate_counts
from gnnrun.preprocessing.graph_construction import build_graph_from_triples
from gnnrun.splits import split_stratified
from gnnrun.storage.examples import GraphExamples
from gnnrun.storage.features import as_features
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.storage.schema import Labels, NodeType, Relation, Schema
from gnnrun.system.bounds import Seed

OGB_URL = make_github_url(
    "Graph-and-Geometric-Learning/MolGroup", "ffe88439c882e6637366baae767ab5c99df39890", "dataset/"
)
MUTAG_URL = make_github_url(
    "ysig/GraKeL", "24d496d8dac448bd520ac8d83b571fbaafc0db71", "grakel/tests/data/MUTAG/"
)
# Each of these columns holds OGB's code for a category.
ATOM_COLUMNS = (
    "element", "chirality", "degree", "charge", "hydrogens", "radicals", "hybridization",
    "aromatic", "in_ring",
)  # fmt: skip
BOND_COLUMNS = ("order", "stereo", "conjugated")
MUTAG_SCHEMA = Schema(
    (NodeType("atom", 7),),
    tuple(Relation("atom", n, "atom", True) for n in ("aromatic", "single", "double", "triple")),
    Labels("class", ("-1", "1")),
)


def _read_ogb_tables(corpus: str, molecule_count: int) -> dict[str, pa.Table]:
    """Read ``corpus`` (Wu et al. 2018) with OGB's features and scaffold split (Hu et al. 2020)."""

    def read_array(name: str, directory: str = "raw", dtype: type = np.int64) -> np.ndarray:
        url = f"{OGB_URL}ogbg_mol{corpus}/{directory}/{name}.csv.gz"
        return np.loadtxt(fetch_file(f"{corpus}/{directory}", url), dtype=dtype, delimiter=",")

    label = read_array("graph-label", dtype=np.float64)
    validate_counts(corpus, molecules=(len(label), molecule_count))
    split = np.full(len(label), "", dtype=object)
    for name in ("train", "valid", "test"):
        split[read_array(name, "split/scaffold")] = name
    atom_graph, bond_graph = (
        np.arange(len(label)).repeat(read_array(f"num-{name}-list")) for name in ("node", "edge")
    )
    ids = np.arange(len(atom_graph)) - np.searchsorted(atom_graph, atom_graph)  # in its molecule
    return {
        "nodes": pa.table(
            [atom_graph, ids, label[atom_graph], split[atom_graph], *read_array("node-feat").T],
            names=["graph", "id", "label", "split", *ATOM_COLUMNS],
        ),
        "edges": pa.table(
            [bond_graph, *read_array("edge").T, *read_array("edge-feat").T],
            names=["graph", "src", "dst", *BOND_COLUMNS],
        ),
    }


load_esol = make_table_loader(lambda _: _read_ogb_tables("esol", 1_128))  # solubility in water
load_bace = make_table_loader(lambda _: _read_ogb_tables("bace", 1_513))  # inhibition of BACE-1


def load_tu_mutag(split_seed: Seed = 0) -> Dataset:
    """Load 188 molecules, labelled by mutagenicity (Debnath et al. 1991; Morris et al. 2020).

    An atom's feature is its element, and each bond type is a relation. The split is 60/20/20.
    """
    edges, bond, molecule, label, element = (
        np.loadtxt(fetch_file("tu_mutag", f"{MUTAG_URL}MUTAG_{name}.txt"), np.int64, delimiter=",")
        for name in ("A", "edge_labels", "graph_indicator", "graph_labels", "node_labels")
    )
    validate_counts("tu_mutag", graphs=(len(label), 188), atoms=(len(element), 3_371))
    triples = np.column_stack([edges[:, 0] - 1, bond, edges[:, 1] - 1])  # the files count from 1
    splits: list[list[GraphData]] = [[], [], []]
    for index, split in enumerate(split_stratified(label, (0.2, 0.2), split_seed)):
        atoms = np.flatnonzero(molecule == index + 1)
        bonds = triples[molecule[triples[:, 0]] == index + 1] - [atoms[0], 0, atoms[0]]
        splits[split].append(
            GraphData(
                build_graph_from_triples(MUTAG_SCHEMA, len(atoms), bonds),
                (as_features(np.eye(MUTAG_SCHEMA.node_types[0].width)[element[atoms]]),),
                GraphExamples(torch.tensor([int(label[index] > 0)])),
                name=str(index + 1),
            )
        )
    return Dataset.from_splits(MUTAG_SCHEMA, splits)
