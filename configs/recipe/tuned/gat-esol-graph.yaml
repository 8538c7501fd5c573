# None of about 60 other settings was clearly better than the general defaults, on the validation
# split and on two more that were made of rare scaffolds from the training split.
trainer:
  patience: null
