# @package _global_
defaults:
  - tables@dataset
  - _self_
  - override /task: edge

dataset:
  _target_: gnnrun.datasets.bitcoin_otc
  edges: soc-sign-bitcoinotc.csv.gz
  directed: true
  label: negative
  label_source: rating
