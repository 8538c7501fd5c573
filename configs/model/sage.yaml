_target_: gnnrun.models.SAGE
aggregator: mean # mean | max
