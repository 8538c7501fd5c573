_target_: gnnrun.datasets.planetoid
corpus: pubmed
normalize: false # scale each node's features to sum to 1
