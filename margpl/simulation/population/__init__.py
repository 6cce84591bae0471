"""A seeded population of simulated patients, on which methods are judged."""
