"""Maximizing the penalized Poisson likelihood. Solvers never see a boundary or a file."""
