# What a sweep searches for any model; the model's own file adds to it. Values are in Hydra's
# grammar: a list of choices, interval(a, b), int(interval(a, b)) or tag(log, interval(a, b)).
trainer.lr: tag(log, interval(0.002, 0.03))
trainer.weight_decay: tag(log, interval(0.0001, 1.0))
model.hidden: [32, 64, 128]
model.layers: int(interval(1, 3))
model.dropout: interval(0.0, 0.7)
model.input_dropout: interval(0.0, 0.7)
model.norm: [none, layer]
