# @package _global_
recipe: none
