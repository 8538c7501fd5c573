# Schlichtkrull et al. 2018.
defaults:
  - /recipe/paper/rgcn-aifb-node@_global_
  - _self_
model:
  weights: basis
  bases: 30
trainer:
  monitor: accuracy
  weight_decay: 0.001 # the gradient of the paper's penalty, 0.0005 times the squared weights
  decayed: first_layer
