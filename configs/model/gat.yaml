_target_: gnnrun.models.GAT
attention: masked # masked | global | constant
heads: 4
concat: true # false averages a hidden layer's heads
output_heads: 1 # averaged in the last layer, with output=layer
attention_dropout: 0.0
value_dropout: 0.0
slope: 0.2
self_loops: true
relation_inputs: true # with several relations, each head learns an attention score for each
