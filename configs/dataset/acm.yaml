_target_: gnnrun.datasets.acm
