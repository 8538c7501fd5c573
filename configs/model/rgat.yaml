_target_: gnnrun.models.RGAT
heads: 4
softmax: within # within each relation, or across all
weights: full # full | basis
bases: 8
attention_dropout: 0.0
slope: 0.2
self_term: true
