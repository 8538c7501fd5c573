model.heads: [2, 4, 8, 16]
model.attention_dropout: interval(0.0, 0.6)
model.skip: [none, identity, linear]
