_target_: jaxsweep.Halving
