"""Scores runs on ``dataset=f1`` in both ways: with all earlier rows, and with none from 2010 on.

    python -m scripts.score_f1 RUN [RUN ...]

The second is how RelBench scores. Every test example is predicted as of the day that the test
begins, so the latest ones are predicted more than three years ahead.
"""

import sys
from dataclasses import replace

import gnnrun
from gnnrun.config.experiment import load_dataset
from gnnrun.datasets.temporal import TEST_START


def main(run_directories: list[str]) -> None:
    for run_directory in run_directories:
        trained = gnnrun.load(run_directory)
        dataset = load_dataset(trained.experiment.config, trained.experiment.schema)
        (sample,) = dataset.test
        time = sample.examples.time.clamp_max(int(TEST_START.timestamp()) * 10**6)
        early = replace(sample.examples, time=time)
        ways = {"all earlier rows": sample, "no row from 2010 on": sample.with_examples(early)}
        for name, test in ways.items():
            scores = trained.predictor.evaluate(dataset.with_splits({"val": [], "test": [test]}))
            print(f"{run_directory}, {name}: test auroc {scores['test']['auroc']:.4f}")


if __name__ == "__main__":
    main(sys.argv[1:])
