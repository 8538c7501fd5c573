# Veličković et al. 2018 use their Cora model unchanged.
defaults:
  - /recipe/paper/gat-cora-node@_global_
  - _self_
