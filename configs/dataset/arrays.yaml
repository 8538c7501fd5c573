# One large graph as NumPy files, with its features memory-mapped. See docs/scaling.md.
_target_: gnnrun.datasets.from_arrays
folder: ??? # with edges.npy; and x.npy, y.npy, relation.npy, edge_x.npy, train.npy, val.npy, test.npy
directed: false
label_kind: auto # auto | class | number, for a y.npy of one column
split_seed: 0
