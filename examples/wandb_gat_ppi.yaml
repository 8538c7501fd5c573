# Made from the search space by `python -m gnnrun sweep ... sweep.export=FILE`.
program: gnnrun
command: ['${env}', '${interpreter}', -m, '${program}', model=gat, dataset=ppi, trainer.test=false,
  '${args_no_hyphens}']
method: bayes
metric: {name: val/micro_f1, goal: maximize}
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
  model.heads:
    values: [2, 4, 8, 16]
  model.attention_dropout: {distribution: uniform, min: 0.0, max: 0.6}
  model.skip:
    values: [none, identity, linear]
