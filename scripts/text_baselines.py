"""Scores text features on Cora's abstracts: ``python -m scripts.text_baselines DIRECTORY``.

DIRECTORY holds data.txt, graph.txt and group.txt from datasets/cora of github.com/thunlp/CANE.
Each seed draws its own 60/20/20 split, which all methods share.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import gnnrun


def read_tables(directory: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    abstracts = (directory / "data.txt").read_text().splitlines()
    topics = [line.strip() for line in (directory / "group.txt").read_text().splitlines()]
    nodes = pd.DataFrame({"id": range(len(topics)), "abstract": abstracts, "topic": topics})
    return nodes, pd.read_csv(directory / "graph.txt", sep="\t", names=["src", "dst"])


def with_split(nodes: pd.DataFrame, seed: int) -> pd.DataFrame:
    topics = nodes.topic[nodes.topic != ""]
    train, rest = train_test_split(topics, train_size=0.6, stratify=topics, random_state=seed)
    val, test = train_test_split(rest, train_size=0.5, stratify=rest, random_state=seed)
    nodes = nodes.assign(split="")
    for name, part in (("train", train), ("val", val), ("test", test)):
        nodes.loc[part.index, "split"] = name
    return nodes


def score_logistic_regression(nodes: pd.DataFrame, split: str) -> float:
    """With the n-grams and the regularisation that do best on validation."""
    train, val, scored = ((nodes.split == name).to_numpy() for name in ("train", "val", split))
    scores = []
    for longest in (1, 2):
        vectorizer = TfidfVectorizer(ngram_range=(1, longest), min_df=2, sublinear_tf=True)
        x, y = vectorizer.fit_transform(nodes.abstract), nodes.topic.to_numpy()
        for strength in (1, 10, 100, 1000):
            model = LogisticRegression(C=strength, max_iter=1000).fit(x[train], y[train])
            scores.append((model.score(x[val], y[val]), model.score(x[scored], y[scored])))
    return max(scores, key=lambda pair: pair[0])[1]


def score_gat(
    nodes: pd.DataFrame, edges: pd.DataFrame, seed: int, split: str, settings: dict
) -> float:
    with tempfile.TemporaryDirectory() as directory:
        config = {"model": "gat", "dataset.label": "topic", "seed": seed, "wandb.mode": "disabled"}
        config |= {"run_dir": f"{directory}/run", "trainer.test": split == "test"}
        return gnnrun.train(config | settings, nodes=nodes, edges=edges).result[split]["accuracy"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--split", choices=["val", "test"], default="val")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--text-model", help="also score this sentence-transformers model")
    options = parser.parse_args()

    nodes, edges = read_tables(options.directory)
    splits = [with_split(nodes, seed) for seed in range(options.seeds)]
    scores = {
        "TF-IDF, logistic regression": [score_logistic_regression(s, options.split) for s in splits]
    }
    variants = {"GAT without the text": {"dataset.exclude": "abstract"}, "GAT": {}}
    if options.text_model:
        variants[f"GAT with {options.text_model}"] = {"dataset.text_model": options.text_model}
    for name, settings in variants.items():
        scores[name] = [
            score_gat(s, edges, seed, options.split, settings) for seed, s in enumerate(splits)
        ]
    print(f"| method | {options.split} accuracy |\n|---|---|")
    for name, values in scores.items():
        print(f"| {name} | {np.mean(values):.3f} ± {np.std(values):.3f} |")
