# Generated heterographs; validation and test have graphs of their own.
_target_: gnnrun.datasets.synthetic_hetero
nodes: 200 # users in each graph
graphs: 4
held_out: 2
seed: 0
