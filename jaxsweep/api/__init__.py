"""What joins the stages: a sweep, its searches, and experiments and their studies."""
