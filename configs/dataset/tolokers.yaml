_target_: gnnrun.datasets.heterophilous
corpus: tolokers
