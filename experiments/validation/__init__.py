"""Accuracy, on simulated patients, real files and photon transport."""
