_target_: gnnrun.datasets.planetoid
corpus: cora
normalize: false # scale each node's features to sum to 1
