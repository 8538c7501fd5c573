# For `python -m gnnrun sweep`. See docs/sweeps.md.
trials: null # null: 30, or every grid point, or as many as fit in `minutes`
minutes: null # no trial starts after this long
sampler: tpe # tpe | random | grid
prune: true # stop trials that are in the worse two thirds at 5%, 15% and 45% of their epochs
seeds: 1 # a trial's score is the mean over this many
final_seeds: 5 # new seeds on which the best settings are trained and tested
keep: 3 # trials that keep their weights
workers: null # processes; null: one for each core, or two for each GPU
builtin: null # start from space/<model>.yaml; null: yes, unless it is a grid over typed keys
space: {} # key: values, added to the built-in space; null takes a key out of it
storage: null # a database URL, for workers on several machines; null: a file in run_dir
name: null # of the study in that database; null: run_dir's last part
join: false # only work on the trials of a sweep that another machine leads
export: null # write the space as a W&B sweep file with this name, and stop
