# @package _global_
# tuned/<model>-<dataset>-<task>.yaml where it exists, and otherwise the general defaults.
recipe: tuned
