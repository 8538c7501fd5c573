_target_: gnnrun.tasks.GraphTask
pool: auto # learned | all | mean | sum | max
label_smoothing: 0.0
calibrate: true # fit probabilities and thresholds on validation; false: raw, with threshold 0.5
precision: null # choose thresholds that reach this precision on validation; null: the best F1
recall: null # or thresholds that reach this recall
