# Later entries override earlier ones, and the command line overrides all of them.
defaults:
  - _self_
  - encoder
  - trainer/default
  - wandb/default
  - sweep/default
  - task: node
  - model: gat
  - loader: full
  - dataset: synthetic
  - recipe: tuned
  - optional recipe@_global_: ${recipe}/${model}-${dataset}-${task}
  - trainer: null
  - wandb: null
  - sweep: null

seed: 0
run_dir: null # a new directory under runs/
backend: auto # or dgl: plain apply_edges and update_all
device: auto # auto | cpu | cuda
precision: float32 # or bfloat16: large products take it, and sum in float32
dataset:
  inductive: false # on a single graph, hide validation and test nodes during training
