_target_: gnnrun.tasks.NodeTask
label_smoothing: 0.0
consistency: 0.0 # the weight of a loss on unlabelled nodes; it helps where labels are few
sharpness: 2.0 # that loss's target is each node's probabilities, raised to this power
calibrate: true # fit probabilities and thresholds on validation; false: raw, with threshold 0.5
precision: null # choose thresholds that reach this precision on validation; null: the best F1
recall: null # or thresholds that reach this recall
