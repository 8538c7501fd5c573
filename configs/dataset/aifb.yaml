_target_: gnnrun.datasets.rdf
corpus: aifb
validation: 0.2 # the fraction of the training nodes that is held out; 0 for none
split_seed: 0
