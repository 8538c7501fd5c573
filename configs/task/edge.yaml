# @package _global_
task:
  _target_: gnnrun.tasks.EdgeTask
  hear_labels: true # other edges' training labels are inputs
  steps_per_epoch: 5 # each step masks one part of the training labels, and predicts it
  label_smoothing: 0.0
  calibrate: true # fit probabilities and thresholds on validation; false: raw, with threshold 0.5
  precision: null # choose thresholds that reach this precision on validation; null: the best F1
  recall: null # or thresholds that reach this recall
trainer:
  patience: 20
