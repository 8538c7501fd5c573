# @package _global_
# The general defaults, with a fixed value for each `auto`: the data has no effect on them.
recipe: fixed
