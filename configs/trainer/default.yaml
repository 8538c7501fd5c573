# auto is chosen from the training data: see docs/defaults.md.
epochs: auto
patience: 50 # stop after this many epochs with no better validation score; null: never
monitor: auto # the task's primary metric; or another of its metrics, or loss
weigh_loss: true # validation loss breaks ties and plateaus, and training goes on while it falls
batch_size: null # graphs a step; null: about 2,000 nodes, in at least 8 steps where there are enough
# adam adds weight decay to the gradient, and adamw takes it off the weights.
# muon is Muon for the hidden layers' matrices, and adamw for the rest.
optimizer: auto
lr: auto
beta2: 0.999
weight_decay: auto
decayed: all # all | first_layer
schedule: cosine # constant | cosine | linear
warmup: 0.02 # the fraction of the epochs over which the learning rate rises to lr
clip: 1.0 # the gradient's largest norm; null: any
test: true # false leaves the test split unscored
