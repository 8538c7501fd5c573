# Whole graphs, trainer.batch_size of them a step.
_target_: gnnrun.loaders.FullLoader
