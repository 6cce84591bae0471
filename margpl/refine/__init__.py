"""The method `refined`: each region's posterior, given the scan. docs/refined.md states the model."""
