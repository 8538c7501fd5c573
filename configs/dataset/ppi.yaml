_target_: gnnrun.datasets.ppi
