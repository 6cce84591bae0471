"""The method `refined`: the emission data move each boundary within its posterior."""
