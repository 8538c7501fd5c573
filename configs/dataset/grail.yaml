# @package _global_
defaults:
  - override /task: link

dataset:
  _target_: gnnrun.datasets.grail
  split: fb237_v1 # fb237_v1 | fb237_v2 | WN18RR_v1
