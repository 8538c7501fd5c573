"""Run one benchmark suite: ``python -m scripts.benchmark [SUITE] [ARGUMENT ...]``."""

import sys
from importlib import import_module

SUITES = {
    "steps": "a training step beside DGL's and PyG's layers; the default",
    "molecules": "an epoch on small graphs beside PyG",
    "paths": "an NBFNet step beside DGL's and PyG's message passing",
    "sampling": "a sampled epoch beside DGL's sampler and layers",
    "temporal": "an epoch on tables with time",
    "loading": "reading CSV files",
    "scale": "training on large graphs",
    "commands": "each command, on small and large files",
    "serve": "the server's latency and throughput",
}

if __name__ == "__main__":
    if sys.argv[1:] in (["-h"], ["--help"]):
        print(__doc__, *(f"  {name:10} {summary}" for name, summary in SUITES.items()), sep="\n")
    suite = sys.argv.pop(1) if sys.argv[1:] and sys.argv[1] in SUITES else "steps"
    import_module(f"scripts.benchmark.{suite}").main()
