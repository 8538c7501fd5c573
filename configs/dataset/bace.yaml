# @package _global_
defaults:
  - tables@dataset
  - _self_
  - override /task: graph

dataset:
  _target_: gnnrun.datasets.bace
  label: label
  label_kind: class
  categorical: [element, chirality, degree, charge, hydrogens, radicals, hybridization, aromatic,
    in_ring, order, stereo, conjugated]
