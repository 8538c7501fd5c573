# @package _global_
# paper/<model>-<dataset>-<task>.yaml, which must exist.
recipe: paper
