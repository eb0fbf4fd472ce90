"""One package for each study. They use only the public API, `jaxsweep.nn` and `jaxsweep.report`."""
