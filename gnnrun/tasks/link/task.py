"""The link prediction task: its loss, metrics and predictions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from gnnrun.errors import ConfigError
from gnnrun.graph.indexing import compute_pair_keys
from gnnrun.models.base import BaseEncoder
from gnnrun.models.layers.layer import Linear
from gnnrun.models.query_encoder import QueryEncoder
from gnnrun.preprocessing.dataset_statistics import DatasetStatistics
from gnnrun.preprocessing.settings import get_role_column
from gnnrun.sampling.pair_features import fits_ease, get_relation_ranges
from gnnrun.sampling.snapshots import plan_snapshots, take_current_snapshot
from gnnrun.splits.link_examples import hold_out_new_links, make_link_examples
from gnnrun.splits.links import LinkSplit, select_target_relations
from gnnrun.storage.examples import LinkExamples
from gnnrun.storage.graph_data import Dataset, GraphData, Split
from gnnrun.storage.schema import Schema
from gnnrun.system import distributed
from gnnrun.system.bounds import Auto, Count, Rate, Seed
from gnnrun.system.buffer_pool import release_buffers
from gnnrun.tasks.link import baselines, ranking
from gnnrun.tasks.link.auto_settings import choose_transductive_settings, supports_pair_features
from gnnrun.tasks.link.decoders import DECODERS
from gnnrun.tasks.link.encoder_decoder import EncoderDecoderModel
from gnnrun.tasks.link.evaluation_budget import subsample_held_out_links
from gnnrun.tasks.link.model import LinkModel, Ranker
from gnnrun.tasks.link.pair_scorer import PairFeatureModel, PairScorer
from gnnrun.tasks.link.path_model import PathModel
from gnnrun.tasks.link.prediction import LinkPredictor
from gnnrun.tasks.link.queries import KnownTriplesFilter
from gnnrun.tasks.task import Baseline, Encode, PredictOptions, Scores, Task

# For a `QueryEncoder`, whose cost is in the queries and not in the scores
MAX_RANKED_LINKS: dict[Split, int] = {"val": 1_200, "test": 2**15}
MIN_QUERY_STEPS = 10  # so that a step removes at most a tenth of a small graph
# For the `PairScorer`
NUM_FOLDS, MAX_FOLD_LINKS, MAX_VALIDATION_SCORES = 10, 4_096, 2**22


class LinkTask(Task):
    """Trains a `LinkModel` to rank the missing node of a link.

    A training step's links are removed from its graph, as held-out links are in evaluation. The
    loss is the cross-entropy of each node of a link against the negatives of its type.
    ``needs_decoder`` is false for an encoder that scores queries itself. The other arguments are
    the settings of configs/task/link.yaml.
    """

    level = "link"
    metrics = ranking.METRICS
    predict_options = ("embeddings", "k", "by", "relation", "queries", "pairs")
    max_step_examples = 2**15
    can_merge_graphs = False  # a link's candidates are the nodes of its own graph

    def __init__(
        self,
        schema: Schema,
        hidden: int,
        relation: str | None = None,
        decoder: Literal["complex", "distmult", "dot"] = "complex",
        negatives: Count = 1024,
        steps_per_epoch: Annotated[int, Field(ge=2)] = 5,
        dropout: Annotated[Rate, Auto(0.0)] = 0.0,
        ranked: Literal["auto", "all"] = "auto",
        split_seed: Seed = 0,
        hide: Literal["auto", "pairs", "links"] = "auto",
        periods: Count = 32,
        pair_features: Annotated[bool, Auto(False)] = False,
        needs_decoder: bool = True,
    ) -> None:
        super().__init__()
        self.schema, self.out_dim, self.ranked = schema, hidden, ranked
        self.negatives, self.min_steps, self.dropout = negatives, steps_per_epoch, dropout
        self.link_split = LinkSplit(relation, split_seed, hide, periods)
        self.target_relation_mask = select_target_relations(schema, relation)
        self.decoder = DECODERS[decoder](schema, hidden) if needs_decoder else None
        self.pair_scorer = PairScorer(schema) if pair_features else None
        if pair_features and (schema.timed or not needs_decoder):
            message = "task.pair_features=true needs a graph without time, and node embeddings."
            raise ConfigError(message, setting="task.pair_features")
        self._filters = WeakTensorKeyDictionary()

    @staticmethod
    def get_link_split(relation: str | None = None, split_seed: int = 0, **_: Any) -> LinkSplit:
        """Return the settings that the data must be split by before its columns are fitted."""
        return LinkSplit(relation, split_seed)

    @staticmethod
    def find_inactive_settings() -> dict[str, str]:
        """Map each setting that has no effect on links to the reason."""
        return {"trainer.weigh_loss": "Links have no validation loss. It needs another task."}

    @staticmethod
    def resolve_auto_settings(
        statistics: DatasetStatistics,
        relation: str | None,
        use_fixed_values: bool,
        supports_embeddings: bool,
    ) -> dict[str, Any]:
        """Return the ``auto`` values for predicting links of ``relation``."""
        if statistics.has_separate_neighborhoods:  # an epoch has a step for each period
            return {} if use_fixed_values else {"trainer.epochs": 30}
        if use_fixed_values or not supports_embeddings:
            return {"trainer.epochs": 60}
        values = {
            "trainer.epochs": 60,
            "task.pair_features": supports_pair_features(statistics.dataset, relation),
        }
        return values | choose_transductive_settings(statistics.dataset, relation)

    @property
    def monitors(self) -> tuple[str, ...]:
        return self.metrics

    def attach_encoder(self, encoder: BaseEncoder) -> None:
        if isinstance(encoder, QueryEncoder):
            self._build_path_model = partial(PathModel, encoder)  # `Model` owns the encoder
            self.min_steps, self.max_epoch_examples = MIN_QUERY_STEPS, encoder.epoch_links
            self.max_step_examples = self.batch_size = encoder.step_links
        elif encoder.known is not None:
            # Node embeddings start small, and uninformative features would dominate them.
            for module in encoder.inputs.maps:
                if isinstance(module, Linear):
                    nn.init.zeros_(module.weight)

    def build_link_model(self, outputs: Tensor, data: GraphData) -> LinkModel:
        """Return the model that scores links on ``data``, given the encoder's ``outputs`` there."""
        if self.decoder is None:
            return self._build_path_model(outputs, data)
        dropout = self.dropout if self.training else 0.0
        model = EncoderDecoderModel(self.decoder, outputs, data, self.negatives, dropout)
        if self.pair_scorer is None or not self.pair_scorer.is_fitted:
            return model
        return PairFeatureModel(model, self.pair_scorer, data)

    def fit_head(self, dataset: Dataset, encode: Encode) -> None:
        """Fit the pair scorer on folds of the training links, and its weights on validation."""
        if self.pair_scorer is None:
            return
        generator = torch.Generator().manual_seed(self.link_split.seed)
        self.pair_scorer.fit_network(self._iter_folds(dataset.train, generator), generator)
        link_count = MAX_VALIDATION_SCORES // max(sum(data.num_nodes for data in dataset.val), 1)
        graphs = [
            data.select_examples(
                torch.randperm(data.num_examples, generator=generator)[: link_count + 1]
            )
            for data in dataset.val
        ]
        groups: list[tuple[Tensor, Tensor, Tensor]] = []
        for _, outputs, data in encode(graphs) if graphs else ():
            model = self.build_link_model(outputs, data)
            assert isinstance(model, PairFeatureModel)
            groups += model.score_validation_links(self.get_known_triples(data))
        self.pair_scorer.fit_weights(distributed.gather_objects(groups))

    def _iter_folds(
        self, graphs: Sequence[GraphData], generator: torch.Generator
    ) -> Iterator[tuple[GraphData, KnownTriplesFilter]]:
        """Yield graphs that each lack a tenth of their links, with some of those as examples."""
        remaining = MAX_FOLD_LINKS
        for fold, data in product(range(NUM_FOLDS), graphs):
            groups = self.get_example_groups(data)
            order = torch.Generator().manual_seed(self.link_split.seed)  # the same for each fold
            is_in_fold = torch.randperm(len(groups), generator=order)[groups] % NUM_FOLDS == fold
            indices = is_in_fold.nonzero()[:, 0]
            if len(indices) and remaining > 0:
                sample = torch.randperm(len(indices), generator=generator)[: MAX_FOLD_LINKS // 4]
                remaining -= len(sample)
                yield (
                    self.prepare_graph_step(data, indices).select_examples(sample),
                    self.get_known_triples(data),
                )

    def prepare(self, dataset: Dataset) -> Dataset:
        dataset = make_link_examples(dataset, self.link_split)
        if self.ranked == "all":
            return dataset
        max_links = MAX_RANKED_LINKS if self.decoder is None else {}
        return subsample_held_out_links(dataset, self.link_split.seed, max_links)

    def with_new_edge_examples(self, data: GraphData, is_new_edge: Tensor) -> GraphData:
        return hold_out_new_links(
            data, is_new_edge & self.target_relation_mask[data.graph.relations]
        )

    def get_example_groups(self, data: GraphData) -> Tensor:
        examples = data.get_examples(LinkExamples)
        if not examples.excludes_pairs:
            return torch.arange(len(examples))
        keys = compute_pair_keys(examples.links[:, 0], examples.links[:, 2], data.num_nodes)
        return keys.unique(return_inverse=True)[1]

    def prepare_graph_step(self, data: GraphData, indices: Tensor | None) -> GraphData:
        assert indices is not None
        return self._exclude_links(data, indices).drop_excluded_edges().select_examples(indices)

    def prepare_step(
        self,
        data: GraphData,
        local_indices: Tensor,
        global_indices: Tensor,
        rng: np.random.Generator,
    ) -> GraphData:
        """All ranks exclude the same links and sample the same negatives, as one step would."""
        examples, nodes, negatives = data.get_examples(LinkExamples), None, None
        links = examples.links[local_indices]
        if self.decoder is not None:  # a path model may visit any node
            relations = examples.links[global_indices, 1].unique()
            offsets, samples = data.offsets, []
            for index in self.get_known_triples(data).answer_type[relations].unique().tolist():
                size = offsets[index + 1] - offsets[index]
                samples.append(offsets[index] + rng.choice(size, min(size, self.negatives), False))
            negatives = torch.from_numpy(np.sort(np.concatenate(samples)))
            nodes = torch.cat([links[:, 0], links[:, 2], negatives]).unique()
        step_examples = replace(examples, links=links, nodes=nodes, negatives=negatives)
        return self._exclude_links(data, global_indices).with_examples(step_examples)

    def _exclude_links(self, data: GraphData, indices: Tensor) -> GraphData:
        examples = data.get_examples(LinkExamples)
        links = examples.links[indices]
        if not examples.excludes_pairs:
            is_undirected = self.get_known_triples(data).symmetric[links[:, 1]]
            links = torch.cat([links, links[is_undirected].flip(1)])
        return data.exclude_edges(data.graph.find_edge_ids(links, examples.excludes_pairs))

    def get_known_triples(self, data: GraphData) -> KnownTriplesFilter:
        """Return the filter of the links that are no negatives for the examples of ``data``."""
        return self._index_triples(data.get_examples(LinkExamples).known, data)

    def _index_triples(self, links: Tensor | None, data: GraphData) -> KnownTriplesFilter:
        assert links is not None, "prepare() has not run"
        if links not in self._filters:
            self._filters[links] = KnownTriplesFilter(self.schema, links, data.num_nodes)
        return self._filters[links]

    def compute_loss(self, out: Tensor, data: GraphData) -> Tensor:
        release_buffers()  # a step's memory peaks here, in tensors that the pool can't provide
        known, model = self.get_known_triples(data), self.build_link_model(out, data)
        queries, answers = known.make_queries(data.get_examples(LinkExamples).links)
        losses = (
            model.compute_losses(queries.take(index), answers[index], candidates, known).sum()
            for index, candidates in known.group_by_type(queries, data)
        )
        return sum(losses, out.new_zeros(())) / len(answers)

    def shard_examples(self, data: GraphData) -> GraphData:
        """Divide the links between the ranks, since ranking is expensive."""
        return data.select_examples(distributed.shard_items(torch.arange(data.num_examples)))

    def collect_outputs(self, out: Tensor, data: GraphData) -> tuple[Tensor, ...]:
        return self._collect_ranks(self.build_link_model(out, data), data)

    def _collect_ranks(self, ranker: Ranker, data: GraphData) -> tuple[Tensor, ...]:
        examples = data.get_examples(LinkExamples)
        links, relevant = examples.links, self._index_triples(examples.split_links, data)
        ranks = ranking.rank_links(ranker, data, links, self.get_known_triples(data))
        return ranks, links[:, 1], *ranking.compute_list_ranks(ranker, data, links, ranks, relevant)

    def compute_metrics(self, *outputs: Tensor) -> Scores:
        ranks, relation, *list_ranks = outputs
        return Scores(
            ranking.compute_rank_metrics(ranks) | ranking.compute_top_k_metrics(*list_ranks),
            len(ranks),
            details=partial(self._compute_relation_metrics, ranks, relation),
            intervals=partial(ranking.compute_rank_intervals, ranks),
        )

    def _compute_relation_metrics(self, ranks: Tensor, relation: Tensor) -> dict[str, Any]:
        names = self.schema.relation_names
        groups = ranks[relation.argsort()].split(relation.bincount(minlength=len(names)).tolist())
        return {
            "relations": {
                name: {"links": len(group), **ranking.compute_rank_metrics(group)}
                for name, group in zip(names, groups, strict=True)
                if len(group)
            }
        }

    def score_dummy_baseline(self, graphs: Sequence[GraphData]) -> Baseline:
        return Baseline("ranking by degree", self._score_ranker(baselines.DegreeRanker, graphs))

    def score_baselines(
        self, dataset: Dataset, seed: int
    ) -> Iterator[tuple[str, dict[str, Scores]]]:
        """Select each method's parameter on validation, or without that split, the middle one."""
        methods: dict[str, list[Any]] = {
            "common neighbours": [baselines.AdamicAdarRanker],
            "resource allocation": [baselines.ResourceAllocationRanker],
            "truncated SVD": [partial(baselines.SVDRanker, rank=r) for r in baselines.SVD_RANKS],
        }
        targets = self.target_relation_mask.nonzero()[:, 0].tolist()
        get_ends = partial(get_relation_ranges, self.schema, relation=targets[0])
        ends = [get_ends(data.offsets) for data in dataset.graphs]
        if len(targets) == 1 and all(src != dst and fits_ease(src, dst) for src, dst in ends):
            for name, ranker, values in (
                ("item-kNN", baselines.ItemKNNRanker, baselines.NEIGHBOR_COUNTS),
                ("EASE", baselines.EASERanker, baselines.EASE_PENALTIES),
            ):
                methods[name] = [partial(ranker, get_ends=get_ends, parameter=v) for v in values]
        held_out = {"val": dataset.val, "test": dataset.test}
        for name, rankers in methods.items():
            best = rankers[len(rankers) // 2]
            if dataset.val and len(rankers) > 1:
                best = max(
                    rankers, key=lambda r: self._score_ranker(r, dataset.val).metrics["mrr"] or 0
                )
            yield name, {split: self._score_ranker(best, g) for split, g in held_out.items() if g}

    def _score_ranker(
        self,
        build_ranker: Callable[[GraphData, KnownTriplesFilter], Ranker],
        graphs: Sequence[GraphData],
    ) -> Scores:
        snapshots = (step() for data in graphs for step in plan_snapshots(data))
        outputs = [
            self._collect_ranks(build_ranker(s, self.get_known_triples(s)), s) for s in snapshots
        ]
        return self.compute_metrics(*map(torch.cat, zip(*outputs, strict=True)))

    def predict(
        self, encode: Encode, graphs: Sequence[GraphData], options: PredictOptions
    ) -> pa.Table:
        for table in filter(None, (options.queries, options.pairs)):
            if get_role_column(table, "time") is not None:
                raise ConfigError(
                    f"Links are all scored at one time. Take the time out of {table.name}, and "
                    "set at=."
                )
        if options.embeddings and self.decoder is None:
            raise ConfigError("embeddings=true: this model has no node embeddings.")
        snapshots, mask = list(map(take_current_snapshot, graphs)), self.target_relation_mask
        return LinkPredictor(self.schema, self.build_link_model, mask, encode, snapshots).predict(
            options
        )
