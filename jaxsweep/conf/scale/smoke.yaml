# @package _global_
scale: smoke
