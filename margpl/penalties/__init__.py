"""Gibbs weights, their averages over an uncertain boundary, and the penalties that use them."""
