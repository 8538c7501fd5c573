# Generated, and inductive like PPI.
_target_: gnnrun.datasets.synthetic
nodes: 400 # in each graph
graphs: 8 # to train on
held_out: 2 # graphs for validation, and as many for the test
degree: 8
features: 16
classes: 6
seed: 0
