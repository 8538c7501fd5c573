_target_: gnnrun.datasets.imdb
validation: 0.2 # the fraction of the training films that is held out; 0 for none
split_seed: 0
