"""What columns, labels, types and splits mean for the examples."""

import numpy as np
import pandas as pd
import pytest

import gnnrun
from gnnrun.config.experiment import load_dataset
from gnnrun.errors import UserError
from tests.preprocessing.tables.support import (
    EDGES,
    FILES,
    NODES,
    QUICK,
    export_frames,
    get_column_roles,
    get_messages,
    load_tables,
    make_molecules,
    make_random_graph,
    make_shop,
    read_example_tables,
    write_file,
)
from tests.support import build_experiment, configure, get_losses, to_dense_adjacency, train

N = 60
CHAIN = pd.DataFrame({"src": range(N - 1), "dst": range(1, N)})


def make_nodes(**columns):
    return pd.DataFrame({"id": range(N), "kind": ["x", "y"] * (N // 2)} | columns)


def test_regression_is_scored_in_label_units():
    v, noise = np.random.default_rng(0).normal(size=(2, N))
    nodes, config = (
        make_nodes(v=v, kind=1e6 + 500 * v + 50 * noise),
        {"dataset.label": "kind", "wandb.mode": "disabled"},
    )
    trained = gnnrun.train(
        config, nodes=nodes.assign(split=["train", "train", "val", "test"] * 15), edges=CHAIN
    )
    errors = (trained.predict(nodes, CHAIN).prediction - nodes.kind)[3::4]
    assert trained.result["metric"] == "rmse"
    assert trained.result["test"]["rmse"] == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-4)
    assert trained.result["test"]["mae"] == pytest.approx(errors.abs().mean(), rel=1e-4)
    assert trained.result["test"]["r2"] > 0.8


def test_given_splits():
    nodes = make_nodes(
        split=["Train", "valid", "test", "validation", "val", ""] * 10, kind=list("xyz") * 20
    )
    nodes.loc[0, "kind"], nodes.loc[2, "kind"] = "y", "rare"
    dataset = load_tables(nodes, CHAIN)
    assert [len(graphs[0].examples.y) for graphs in dataset.splits.values()] == [10, 30, 10]
    assert "No training example has the label 'rare', 'z'." in get_messages(dataset)
    assert train(*FILES, "trainer.epochs=1").result["test"]["accuracy"] == 0

    load_tables(make_nodes(split=["train"] * 40 + ["val"] * 20), CHAIN)
    with pytest.raises(UserError, match="test split has no example"):
        build_experiment(*FILES)
    with pytest.raises(UserError, match="val split is empty"):
        load_tables(make_nodes(split=["train"] * 40 + ["test"] * 20), CHAIN)
    assert len(build_experiment(*FILES, "dataset.validation=0.25")[1].val[0].examples.y) == 10
    assert train(*FILES, "dataset.validation=0", "trainer.epochs=1").result["val"] is None


def test_direction_and_weights():
    edges = "src,dst,weight\na,b,2\nb,c,0\n"
    assert to_dense_adjacency(load_tables(NODES, edges).train[0].graph)[:2, :2].tolist() == [
        [0, 2],
        [2, 0],
    ]
    directed = load_tables(NODES, edges, "dataset.directed=true")
    assert to_dense_adjacency(directed.train[0].graph)[:2, :2].tolist() == [[0, 0], [2, 0]]
    experiment, dataset = build_experiment(*FILES, "dataset.directed=true")
    assert experiment.loader.make_batch(dataset.train[0]).graphs[0].num_edges <= 2
    for model in ("gat", "gcn", "sage", "rgcn", "rgat"):
        notes = train(*FILES, f"model={model}", "trainer.epochs=2").result["notes"]
        assert (f"model={model} ignores the edges' weights." in notes) == model.endswith("gat")


def test_placeholder_features_for_featureless_types():
    def list_input_types(dataset):
        return [
            "vectors" if t.vectors else "structure" if t.structural else "features"
            for t in dataset.schema.node_types
        ]

    assert list_input_types(load_tables()) == ["features"]
    assert list_input_types(dataset := load_tables(make_nodes(), CHAIN)) == ["vectors"]
    assert "learned embedding" in " ".join(get_messages(dataset))
    for setting in ("dataset.inductive=true", "dataset.featureless=structure"):
        assert list_input_types(dataset := load_tables(make_nodes(), CHAIN, setting)) == [
            "structure"
        ]
        assert "structural features" in " ".join(get_messages(dataset))
    assert list_input_types(load_tables(*make_shop())) == ["structure", "features"]
    assert list_input_types(load_tables(*make_shop(), "dataset.featureless=vectors")) == [
        "vectors",
        "features",
    ]


def test_types_and_relations_keep_their_names_and_ids_may_repeat_across_types():
    nodes, edges = make_shop()
    schema = load_tables(nodes, edges).schema
    assert [(r.src_type, r.name, r.dst_type) for r in schema.relations] == [
        ("user", name, "Side Effect") for name in ("a.b", "治疗")
    ]
    with pytest.raises(UserError, match=r"line \d.*fits several nodes\. Add a src_type column"):
        load_tables(nodes, edges.drop(columns=["src_type", "dst_type"]))
    users_only = load_tables(nodes[nodes.type == "user"], edges)
    assert [len(x) for x in users_only.train[0].x] == [12, 30]


def test_links_use_given_split_or_80_10_10():
    write_file("e.csv", CHAIN.assign(split=["train"] * 50 + ["val"] * 4 + ["test"] * 5))
    _, dataset = build_experiment("dataset=tables", "dataset.edges=e.csv", "task=link")
    assert [len(graphs[0].examples.links) for graphs in dataset.splits.values()] == [50, 4, 5]
    assert dataset.test[0].graph.num_edges == 100
    write_file("e.csv", CHAIN)
    _, dataset = build_experiment("dataset=tables", "dataset.edges=e.csv", "task=link")
    assert [len(graphs[0].examples.links) for graphs in dataset.splits.values()] == [47, 6, 6]


@pytest.mark.parametrize("task", ["node", "graph", "link"])
def test_entire_graphs_are_held_out(task):
    label = "null" if task == "link" else "kind"
    dataset = load_tables(*make_molecules(), f"task={task}", f"dataset.label={label}")
    names = [{data.name for data in graphs} for graphs in dataset.splits.values()]
    assert [len(members) for members in names] == [24, 8, 8]
    assert len(set.union(*names)) == 40


@pytest.mark.parametrize("task", ["node", "graph"])
def test_labels_are_learned_across_graphs(task):
    load_tables(*make_molecules())
    assert train(*FILES, f"task={task}", "trainer.epochs=8").result["test"]["auroc"] > 0.9


def test_graph_requires_one_label_and_one_split():
    nodes, edges = make_molecules()
    with pytest.raises(UserError, match="the split 'val' differs"):
        load_tables(nodes.assign(split=np.resize(["train", "val"], len(nodes))), edges)
    nodes.loc[2, "kind"] = "b"
    with pytest.raises(UserError, match="line 4: the label 'b' differs"):
        load_tables(nodes, edges, "task=graph")


@pytest.mark.parametrize("model", ["gat", "gcn", "rgcn"])
@pytest.mark.parametrize("features", [True, False])
def test_hidden_nodes_change_no_training_loss(model, features):
    nodes, edges = read_example_tables()
    nodes = nodes.assign(split=["train", "train", "val", "test"] * 75, sparse=[1] + [0] * 299)
    nodes = nodes if features else nodes[["id", "team", "split"]]
    changed, tested = nodes.astype(object), nodes.split == "test"
    changed.loc[tested, "team"] = np.resize(["new", "", "sales"], 75)
    if features:
        changed.loc[tested, ["office", "trips", "years", "sparse"]] = ["Mars", 10**7, None, 5]
    more = pd.concat([edges, pd.DataFrame({"src": nodes.id[tested], "dst": "E0001"})])
    config = QUICK | {"model": model, "dataset.label": "team", "dataset.inductive": True}
    a, b = (
        gnnrun.train(config, nodes=n, edges=e).run for n, e in ((nodes, edges), (changed, more))
    )
    assert get_losses(a) == get_losses(b)
    assert a.result["val"] == b.result["val"]
    assert a.result["test"] != b.result["test"]


@pytest.mark.parametrize("name", ["synthetic", "cora"])
def test_built_in_dataset_exported_to_tables_trains_identically(real_data, name):
    if name != "synthetic":
        real_data(name)
    common = "recipe=none", "trainer.epochs=4"
    nodes, edges = export_frames(load_dataset(configure(f"dataset={name}", *common)))
    nodes.to_parquet("n.parquet")
    write_file("e.csv", edges)
    files = (
        "dataset.nodes=n.parquet",
        "dataset.edges=e.csv",
        "dataset.label=label",
        "dataset.scale=false",
    )
    from_tables, built_in = (
        train("dataset=tables", *files, *common),
        train(f"dataset={name}", *common),
    )
    assert get_losses(from_tables) == get_losses(built_in)
    assert from_tables.result["test"] == built_in.result["test"]


def test_built_in_graph_supports_inductive(real_data):
    real_data("cora")
    dataset = load_dataset(configure("dataset=cora", "dataset.inductive=true"))
    assert [graphs[0].graph.num_src for graphs in dataset.splits.values()] == [1208, 1708, 2708]


def test_twitch_as_published(real_data):
    directory = real_data("twitch_ptbr")
    files = (
        f"dataset.nodes={directory}/PTBR_target.csv",
        f"dataset.edges={directory}/PTBR_edges.csv",
    )
    names = "dataset.columns.id=new_id", "dataset.columns.src=from", "dataset.columns.dst=to"
    dataset = load_tables(NODES, EDGES, *files, *names, "dataset.label=mature")
    assert get_column_roles(dataset) == {
        "id": "id-like",
        "days": "number",
        "views": "number",
        "partner": "boolean",
    }
    assert dataset.train[0].graph.num_edges == 2 * 31_299


def test_drug_disease_as_tables_is_the_built_in_graph(real_data, tmp_path):
    directory = real_data("drug_disease")
    edges = {
        "Kdataset": "Drug treats Disease",
        "drug_protein": "Drug targets Protein",
        "protein_gene": "Protein encoded_by Gene",
        "gene_pathway": "Gene part_of Pathway",
        "pathway_disease": "Pathway involved_in Disease",
        "disease_disease": "Disease1 resembles Disease2",
        "pathway_pathway": "Pathway1 interacts Pathway2",
    }
    types = "drug", "disease", "gene", "pathway"
    nodes = [{"path": directory / f"{t}.csv", "type": t} for t in types]
    files = [
        {
            "path": directory / f"{file}.csv",
            "relation": relation,
            "columns": {"src": src, "dst": dst},
        }
        | {"src_type": src.lower().strip("12"), "dst_type": dst.lower().strip("12")}
        for file, (src, relation, dst) in zip(edges, map(str.split, edges.values()), strict=True)
    ]
    from gnnrun.config.overrides import as_overrides

    settings = {"dataset.nodes": nodes, "dataset.edges": files, "dataset.columns.weight": "Sim"}
    from_tables = load_dataset(configure("dataset=tables", *as_overrides(settings)))
    built_in = load_dataset(configure("dataset=drug_disease"))

    def to_sets(dataset, ids):
        names = [
            (t.name, i)
            for t, members in zip(dataset.schema.node_types, ids, strict=True)
            for i in members
        ]
        graph = dataset.train[0].graph
        rows = zip(
            *(t.tolist() for t in (graph.src, graph.relation, graph.dst, graph.weight)), strict=True
        )
        return set(names), {
            (names[s], dataset.schema.relations[r], names[d], w) for s, r, d, w in rows
        }

    numbers = [list(map(str, range(len(ids)))) for ids in built_in.train[0].ids[:4]]
    assert to_sets(from_tables, [ids.to_pylist() for ids in from_tables.train[0].ids]) == to_sets(
        built_in, [*numbers, built_in.train[0].ids[4]]
    )


def test_unlabelled_values_are_not_scored():
    for value, setting in (("-1.0", "-1"), ("unknown", "Unknown"), ("null", "[null]")):
        dataset = load_tables(
            make_nodes(kind=[value, "0.0", "1.0"] * 20), CHAIN, f"dataset.unlabelled={setting}"
        )
        assert dataset.schema.labels.names == ("0.0", "1.0")
        assert "20 nodes have no label, and are not scored." in get_messages(dataset)
    with pytest.raises(UserError, match="no label is 'z'"):
        load_tables(make_nodes(), CHAIN, "dataset.unlabelled=z")


def test_test_split_is_independent_of_validation_fraction():
    a, b = (
        load_tables(make_nodes(), CHAIN, f"dataset.validation={fraction}")
        for fraction in (0.1, 0.3)
    )
    assert a.test[0].examples.nodes.equal(b.test[0].examples.nodes)


def test_link_task_uses_or_reports_each_setting():
    links = *FILES[:-1], "task=link"
    write_file("n.csv", make_nodes(weight=range(N), split="train"))
    write_file("e.csv", CHAIN.assign(weight=2))
    a, b = (build_experiment(*links, f"dataset.split_seed={seed}")[1] for seed in (0, 1))
    assert not a.test[0].examples.links.equal(b.test[0].examples.links)
    assert "The split column of n.csv is not used by task=link." in get_messages(a)
    assert build_experiment(*links, "dataset.exclude=weight")[1].train[0].graph.weight is not None
    assert build_experiment(*links, "dataset.validation=0.3")[1].val[0].num_examples == 18
    with pytest.raises(UserError, match=r"dataset\.label"):
        build_experiment(*links, "dataset.label=knid")
    with pytest.raises(UserError, match=r"e\.csv has a graph column, so n\.csv needs one"):
        load_tables(make_nodes(), CHAIN.assign(graph="g"))


@pytest.mark.parametrize("endpoint", ["src", "dst"])
def test_copy_of_label_in_the_other_table_is_dropped(endpoint):
    nodes, edges = make_random_graph(0)
    label_of_edge = nodes.y.values[edges[endpoint]]
    node_task = load_tables(nodes, edges.assign(flag=label_of_edge), "dataset.label=y")
    assert node_task.schema.edges.features == 0
    edge_task = load_tables(nodes, edges.assign(kind=label_of_edge), "task=edge")
    assert get_column_roles(edge_task) == {"a": "number", "b": "number", "y": "a copy of the label"}
