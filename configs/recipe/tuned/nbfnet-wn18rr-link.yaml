# A few minutes on one core. It trains on fewer links than the data has.
model:
  frontier: 512
  step_links: 32
  epoch_links: 16384
trainer:
  lr: 0.01
  weight_decay: 0.0
