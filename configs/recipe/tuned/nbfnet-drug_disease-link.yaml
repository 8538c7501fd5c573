# Diseases resemble many others, so paths are short and the frontier is wide.
model:
  layers: 3
  frontier: 8192
