# Chosen on validation.
defaults:
  - /recipe/common/citations_with_hops@_global_
  - _self_
