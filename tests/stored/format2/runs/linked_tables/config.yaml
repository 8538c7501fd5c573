seed: 0
run_dir: runs/linked_tables
backend: auto
device: auto
precision: float32
dataset:
  name: shop
  inductive: false
  _target_: gnnrun.datasets.from_tables
  nodes:
  - path: tables/customers.csv
    type: customers
    columns:
      time: joined
  - path: tables/products.csv
    type: products
  - path: tables/orders.csv
    type: orders
    keys:
      customer: customers
      product: products
  edges: null
  examples:
  - path: tables/churn.csv
    type: customers
  node_header: null
  edge_header: null
  src_type: null
  dst_type: null
  unknown_nodes: error
  literal: false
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
    time: date
  directed: false
  label: churn
  label_source: []
  label_kind: auto
  unlabelled: null
  include: []
  exclude: []
  numeric: []
  categorical: []
  text: []
  tags: []
  text_model: null
  date_order: auto
  check_ranges: true
  scale: true
  featureless: auto
  validation: null
  split_seed: 0
  split_times: null
  label_delay: 10d
  decimal: auto
  encoding: utf-8
model:
  name: rgcn
  block: residual
  layers: 2
  hidden: 8
  inputs: projected
  output: linear
  skip: linear
  norm: layer
  activation: relu
  standardize: false
  drop_noise: false
  bins: 0
  degrees: false
  labels: false
  vectors: false
  hops: 0
  input_dropout: 0.0
  node_dropout: 0.0
  dropout: 0.1
  edge_dropout: 0.0
  inverse: null
  _target_: gnnrun.models.RGCN
  weights: full
  bases: 8
  blocks: 4
  normalize: relation
  self_term: true
trainer:
  epochs: 8
  patience: 50
  monitor: auto
  weigh_loss: true
  batch_size: null
  optimizer: muon
  lr: 0.01
  beta2: 0.999
  weight_decay: 0.1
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
  sharpness: 2.0
  calibrate: true
  precision: null
  recall: null
loader:
  name: temporal
  _target_: gnnrun.loaders.TemporalLoader
  fanout: null
  batch_size: 256
recipe: tuned
