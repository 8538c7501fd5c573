# @package _global_
defaults:
  - override /task: link

dataset:
  _target_: gnnrun.datasets.knowledge_graph
  corpus: umls
