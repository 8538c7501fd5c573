# @package model
# What every model shares. Any other key under `model` is an argument of its layer.
# auto is chosen from the training data: see docs/defaults.md.
block: auto # plain | residual
layers: auto
hidden: auto # a hidden layer's total dimension, over all its heads
inputs: projected # raw | projected | one_hot
output: linear # linear: a linear map follows the layers; layer: the last layer gives the outputs
skip: linear # none | identity | linear, or a list with one for each layer
norm: layer # none | layer
activation: relu # relu | elu | gelu | none
standardize: auto # centre each node type's features, and scale its rows to one mean norm
drop_noise: auto # leave out the features that are indistinguishable from noise; it standardizes too
bins: auto # piecewise linear encoding of each feature, with this many quantile bins
degrees: auto # each node's degree is an input
labels: auto # other nodes' training labels are inputs
vectors: false # each node of the training graph also gets a learned embedding (transductive)
hops: auto # after the layers, average each node's output over this many hops; it needs loader=full
input_dropout: auto
node_dropout: auto # the fraction of the nodes whose features a step drops
dropout: auto
edge_dropout: 0.0
inverse: null # reverse each directed edge too; null: unless the graph is homogeneous and the model not relational
