# Made from the search space by `python -m gnnrun sweep ... sweep.export=FILE`.
program: gnnrun
command: ['${env}', '${interpreter}', -m, '${program}', model=rgcn, dataset=aifb,
  trainer.test=false, '${args_no_hyphens}']
method: bayes
metric: {name: val/accuracy, goal: maximize}
parameters:
  trainer.lr: {distribution: log_uniform_values, min: 0.002, max: 0.03}
  trainer.weight_decay: {distribution: log_uniform_values, min: 0.0001, max: 1.0}
  model.hidden:
    values: [32, 64, 128]
  model.layers: {distribution: int_uniform, min: 1, max: 3}
  model.dropout: {distribution: uniform, min: 0.0, max: 0.7}
  model.input_dropout: {distribution: uniform, min: 0.0, max: 0.7}
  model.norm:
    values: [none, layer]
  model.weights:
    values: [full, basis, block]
  model.normalize:
    values: [relation, degree]
  model.edge_dropout: {distribution: uniform, min: 0.0, max: 0.5}
