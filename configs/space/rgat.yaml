model.heads: [2, 4, 8]
model.softmax: [within, across]
model.weights: [full, basis]
model.attention_dropout: interval(0.0, 0.6)
