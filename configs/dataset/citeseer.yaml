_target_: gnnrun.datasets.planetoid
corpus: citeseer
normalize: false # scale each node's features to sum to 1
