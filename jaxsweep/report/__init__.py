"""Statistics, figures and pages, made from tables alone. It knows no study and needs no JAX."""
