# @package _global_
defaults:
  - override /task: link

model:
  _target_: gnnrun.models.NBFNet
  layers: 6 # the longest path, in hops
  hidden: 32
  frontier: 1024 # the most edges that a query follows in a layer, beyond its own node's
  step_links: 16 # links in a training step; each is two queries
  epoch_links: 4096 # the most links of a graph in an epoch, drawn at random; null: all
  rank_unreached: false # true orders the nodes that no path reaches by their edges' relations
  dropout: 0.0
  inverse: false # it adds the inverse edges itself
trainer:
  epochs: 4
  lr: 0.005
  weight_decay: 0.1
