"""The paper's fit: a spline between two grey levels, with Gaussian blur and white noise."""
