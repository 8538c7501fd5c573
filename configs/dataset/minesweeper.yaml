_target_: gnnrun.datasets.heterophilous
corpus: minesweeper
