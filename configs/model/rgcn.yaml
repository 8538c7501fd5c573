_target_: gnnrun.models.RGCN
weights: full # full | basis | block
bases: 8
blocks: 4
normalize: relation # relation | degree | none
self_term: true
