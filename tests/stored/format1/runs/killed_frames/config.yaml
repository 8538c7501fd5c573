seed: 0
run_dir: runs/killed_frames
backend: auto
device: auto
precision: float32
dataset:
  name: tables
  inductive: false
  _target_: gnnrun.datasets.from_tables
  nodes:
  - path: null
    columns: {}
  edges:
  - path: null
    columns: {}
  columns:
    id: id
    type: type
    graph: graph
    split: split
    src: src
    dst: dst
    relation: relation
    weight: weight
    src_type: src_type
    dst_type: dst_type
  directed: false
  label: topics
  label_kind: auto
  unlabelled: null
  include: []
  exclude: []
  categorical: []
  scale: true
  featureless: auto
  validation: 0.2
  split_seed: 0
  decimal: auto
  encoding: utf-8
model:
  name: gat
  layers: 2
  hidden: 8
  inputs: projected
  output: linear
  skip: linear
  norm: layer
  activation: relu
  input_dropout: 0.1
  dropout: 0.3
  edge_dropout: 0.0
  inverse: null
  _target_: gnnrun.models.GAT
  attention: masked
  heads: 4
  concat: true
  output_heads: 1
  attention_dropout: 0.0
  value_dropout: 0.0
  slope: 0.2
  self_loops: true
trainer:
  epochs: 8
  patience: 50
  monitor: auto
  batch_size: null
  optimizer: adamw
  lr: 0.01
  beta2: 0.999
  weight_decay: 0.3
  decayed: all
  schedule: cosine
  warmup: 0.02
  clip: 1.0
  test: true
wandb:
  mode: disabled
  project: null
  entity: null
  group: null
  name: null
  tags: []
  artifact: true
  timeout: 15
task:
  name: node
  _target_: gnnrun.tasks.NodeTask
  label_smoothing: 0.0
  consistency: 0.0
loader:
  name: full
  _target_: gnnrun.loaders.FullLoader
recipe: tuned
