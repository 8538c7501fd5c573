# @package _global_
task:
  _target_: gnnrun.tasks.LinkTask
  relation: null # the relation to predict; null: all of them
  decoder: complex # complex | distmult | dot; only complex tells a link from its reverse
  pair_features: auto # also score walks, degrees and EASE; auto: for one relation on a small graph
  negatives: 1024 # negative candidates for a query; a node type with at most this many uses all
  periods: 32 # with time: the number of training periods; a link's inputs precede its period
  steps_per_epoch: 5 # each step masks one part of the training links, and scores it
  hide: auto # pairs | links: what a step masks; auto: links if the data has a given split
  dropout: auto # of the query embedding
  ranked: auto # on a large graph, auto scores a fixed sample of the held-out links; or all
  split_seed: ${oc.select:dataset.split_seed,0}
# auto is chosen from the training data: see docs/links.md.
model:
  skip: auto
  activation: auto
  vectors: auto
trainer:
  patience: 20
