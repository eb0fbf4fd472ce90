"""What listens to the scheduler: the store, the progress bar and the tally. None knows of another."""
