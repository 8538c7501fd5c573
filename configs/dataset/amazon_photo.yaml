_target_: gnnrun.datasets.amazon_photo
split_seed: 0
