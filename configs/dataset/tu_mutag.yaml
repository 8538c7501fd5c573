# @package _global_
defaults:
  - override /task: graph

dataset:
  _target_: gnnrun.datasets.tu_mutag
  split_seed: 0
