"""Tasks, their fields, and the runs that a grid stands for. It knows nothing of devices."""
