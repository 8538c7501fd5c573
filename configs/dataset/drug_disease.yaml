# @package _global_
defaults:
  - override /task: link

dataset:
  _target_: gnnrun.datasets.drug_disease
task:
  relation: treats
