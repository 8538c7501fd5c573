model.aggregator: [mean, max]
model.weights: [full, basis, block]
