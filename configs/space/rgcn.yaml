model.weights: [full, basis, block]
model.normalize: [relation, degree]
model.edge_dropout: interval(0.0, 0.5)
