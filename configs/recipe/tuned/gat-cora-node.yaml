# Chosen on validation, where hops did not lower the loss and lowered the accuracy.
defaults:
  - /recipe/common/citations@_global_
  - _self_
