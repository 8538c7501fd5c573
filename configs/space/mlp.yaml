model.activation: [relu, gelu]
