# @package _global_
scale: auto
