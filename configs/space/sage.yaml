model.aggregator: [mean, max]
model.edge_dropout: interval(0.0, 0.5)
