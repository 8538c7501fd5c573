mode: auto # as W&B's own settings say, but offline without a key; or online | offline | disabled
project: null # null: the project in W&B's own settings, or gnnrun
entity: null
group: null
name: null
tags: []
artifact: true # log the best weights
timeout: 15 # seconds to wait for the server at the start, and three times that at the end
