# Sampled neighbourhoods, for graphs too large to train on whole. See docs/scaling.md.
_target_: gnnrun.loaders.NeighborLoader
fanout: 10 # edges into a node, or a list with one for each layer, the first layer first; -1: all
batch_size: 1024 # nodes or links a step, over all ranks
workers: null # threads that build batches ahead; null: none on the CPU, and up to 4 with a GPU
