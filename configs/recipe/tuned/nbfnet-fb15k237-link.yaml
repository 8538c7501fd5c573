# The graph is dense, so paths are short. It trains on fewer links than the data has.
model:
  layers: 3
  frontier: 2048
  rank_unreached: true
  step_links: 32
  epoch_links: 16384
task:
  hide: pairs # no held-out link of this split joins two nodes that a training link joins
trainer:
  epochs: 9
  weight_decay: 0.0
