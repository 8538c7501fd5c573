trainer.lr: tag(log, interval(0.002, 0.02))
trainer.weight_decay: tag(log, interval(0.0001, 0.3))
model.hidden: [16, 32, 64]
model.layers: int(interval(3, 7))
model.frontier: [256, 1024, 4096]
model.dropout: interval(0.0, 0.3)
model.input_dropout: null # takes the key out
model.norm: null
