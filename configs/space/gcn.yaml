model.skip: [none, identity, linear]
model.edge_dropout: interval(0.0, 0.5)
