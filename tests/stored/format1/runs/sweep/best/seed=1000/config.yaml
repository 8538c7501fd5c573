seed: 1000
run_dir: runs/sweep/best/seed=1000
backend: auto
device: auto
precision: float32
dataset:
  name: tables
  inductive: false
  _target_: gnnrun.datasets.from_tables
  nodes: tables/people.csv
  edges: tables/friends.csv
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
  label: kind
  label_kind: auto
  unlabelled: null
  include: []
  exclude: []
  categorical: []
  scale: true
  featureless: auto
  validation: null
  split_seed: 0
  decimal: auto
  encoding: utf-8
model:
  name: gat
  layers: 1
  hidden: 16
  inputs: projected
  output: linear
  skip: identity
  norm: layer
  activation: relu
  input_dropout: 0.07317740585364624
  dropout: 0.6840429071956436
  edge_dropout: 0.0
  inverse: null
  _target_: gnnrun.models.GAT
  attention: masked
  heads: 8
  concat: true
  output_heads: 1
  attention_dropout: 0.3609923974132071
  value_dropout: 0.0
  slope: 0.2
  self_loops: true
trainer:
  epochs: 4
  patience: 50
  monitor: auto
  batch_size: null
  optimizer: adamw
  lr: 0.027901600652688444
  beta2: 0.999
  weight_decay: 0.0028097280416155717
  decayed: all
  schedule: cosine
  warmup: 0.02
  clip: 1.0
  test: true
wandb:
  mode: disabled
  project: null
  entity: null
  group: sweep
  name: best/seed=1000 lr=0.0279 weight_decay=0.00281 dropout=0.684 input_dropout=0.0732
    norm=layer heads=8 attention_dropout=0.361 skip=identity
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
