# @package _global_
# Samples each example's past. dataset.columns.time chooses this loader. See docs/time.md.
loader:
  _target_: gnnrun.loaders.TemporalLoader
  fanout: null # messages to a node, or a list by layer; -1: all; null: 24 in the last, 4 before
  batch_size: 256 # nodes or edges a step, over all ranks
