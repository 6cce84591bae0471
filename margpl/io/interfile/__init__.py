"""Interfile: headers, the arrays behind them, and what they mean for SPECT projections and images."""
