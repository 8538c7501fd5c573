_target_: gnnrun.models.MLP
