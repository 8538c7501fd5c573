_target_: gnnrun.models.RSAGE
aggregator: max # mean | max
weights: full # full | basis | block
bases: 8
blocks: 4
self_term: true
