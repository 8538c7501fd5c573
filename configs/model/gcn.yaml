_target_: gnnrun.models.GCN
