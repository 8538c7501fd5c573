# @package _global_
defaults:
  - override /task: link

dataset:
  _target_: gnnrun.datasets.knowledge_graph
  corpus: fb15k237
task:
  hide: pairs # no edge joins the ends of a held-out link here
