"""Explains the predicted label of a node or an edge, by occluding edges and columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from gnnrun.diagnostics import emit_info
from gnnrun.errors import ConfigError, suggest_names
from gnnrun.explain.column_occlusion import occlude_edge_columns, occlude_node_columns
from gnnrun.explain.occlusion import Explanation, extract_receptive_field, occlude_edges
from gnnrun.inference.predictor import Predictor
from gnnrun.storage.edge_examples import EdgeExamples
from gnnrun.storage.examples import NodeExamples
from gnnrun.storage.graph_data import Batch, GraphData
from gnnrun.tasks import NodeTask
from gnnrun.tasks.labelled import LabelledTask
from gnnrun.tasks.link.lookup import find_link, select_relations
from gnnrun.tasks.objectives import MulticlassObjective, Objective, RegressionObjective


def get_node_example(predictor: Predictor, data: GraphData, node: Tensor) -> GraphData | None:
    """Return ``data`` with ``node`` [1] as its example, or None if the run does not predict it."""
    task = predictor.model.task
    if not isinstance(task, NodeTask):
        return None
    (predicted,), _ = task.build_prediction_examples([data])
    is_node = predicted.get_examples(NodeExamples).nodes == node
    return predicted.select_examples(is_node) if is_node.any() else None


def explain_edge_label(
    predictor: Predictor,
    graphs: Sequence[GraphData],
    src: str,
    dst: str,
    relation: str | None,
    label: str | None,
) -> Explanation:
    """Explain ``label`` for the last row of the edge tables between the ids ``src`` and ``dst``."""
    task, schema = predictor.model.task, predictor.schema
    assert isinstance(task, LabelledTask)
    folds = {data: task.build_prediction_examples([data])[0] for data in graphs}
    links = [fold.get_examples(EdgeExamples).links for group in folds.values() for fold in group]
    is_labelled = torch.cat(links)[:, 1].bincount(minlength=len(schema.relations)) > 0
    relations = select_relations(relation, schema, is_labelled)
    data, link = find_link(graphs, schema, relations, src, dst)
    reverse = link.flip(1) if schema.relations[int(link[0, 1])].symmetric else link

    def find_examples(fold: GraphData) -> Tensor:
        links = fold.get_examples(EdgeExamples).links
        return ((links == link).all(1) | (links == reverse).all(1)).nonzero()[:, 0]

    edge_list = data.edge_list
    assert edge_list is not None
    rows = find_examples(data.with_examples(edge_list.edges)).tolist()
    if not rows:
        raise ConfigError(f"No row of the edges runs from {src!r} to {dst!r}.")
    ids = {name: values[rows[-1]].as_py() for name, values in edge_list.id_columns.items()}
    row_name = ", ".join(f"{name} {value}" for name, value in ids.items() if value)
    if len(rows) > 1:
        row_name = row_name or f"row {int(edge_list.row_index[rows[-1]]) + 1:,}"
        emit_info(
            "parallel_edges_explained",
            f"{len(rows):,} rows join these two nodes. This explains the last of them, {row_name}.",
        )
    # The rows between two nodes are predicted in the same fold, and keep their order there.
    fold = next(fold for fold in folds[data] if len(find_examples(fold)))
    example = fold.select_examples(find_examples(fold)[-1:])
    return replace(explain_label(predictor, example, label), row_name=row_name)


def explain_label(predictor: Predictor, example: GraphData, label: str | None) -> Explanation:
    """Explain ``label`` for the one example of ``example``.

    The default ``label`` is the most probable one, or the first target of a regression.
    """
    task, encoder, nodes = predictor.model.task, predictor.model.encoder, example.output_nodes
    assert isinstance(task, LabelledTask)
    assert nodes is not None
    objective, data = task.labels, extract_receptive_field(predictor, example, nodes)
    is_regression, batch = (
        isinstance(objective, RegressionObjective),
        predictor.loader.make_batch(data),
    )
    logits = task.compute_logits(encoder(batch), batch.data).cpu()
    if label is None:
        margins = objective.apply_calibration(logits) - objective.threshold.cpu()
        label = objective.names[0 if is_regression else int(margins.argmax())]
    if str(label) not in objective.names:
        raise ConfigError(f"There is no label {label!r}. {suggest_names(label, objective.names)}")
    index = objective.names.index(str(label))

    def score_from(out: Tensor, occluded: GraphData) -> float:
        return _compute_score(objective, index, task.compute_logits(out, occluded).cpu())

    def score_batch(occluded: Batch) -> float:
        return score_from(encoder(occluded), occluded.data)

    score = _compute_score(objective, index, logits)
    occlusions = occlude_edges(predictor, data, nodes, score, score_from)
    endpoints, relation = nodes.tolist(), None
    if isinstance(edge := example.examples, EdgeExamples):
        endpoints, relation = edge.links[0, ::2].tolist(), int(edge.links[0, 1])
        occlusions += occlude_edge_columns(predictor, batch, score, score_batch)
    occlusions += occlude_node_columns(predictor, batch, score, score_batch)
    description = f"the log-odds of {label}, a probability of {expit(score):.1%}"
    score_std = None
    if is_regression and (labels := predictor.schema.labels):
        description, score_std = (
            f"the predicted {label}",
            float(np.atleast_1d(labels.std)[index]),
        )
    return Explanation(
        example, endpoints, relation, str(label), score, description, score_std, occlusions
    )


def _compute_score(objective: Objective, index: int, out: Tensor) -> float:
    """Return the predicted number or the log-odds: a probability near 1 would barely change."""
    if isinstance(objective, RegressionObjective):
        return float(objective.predict(out)[0, index])
    (logits,) = objective.apply_calibration(out)
    if isinstance(objective, MulticlassObjective):
        return float(logits[index] - logits[torch.arange(len(logits)) != index].logsumexp(0))
    return float(logits[index])
