"""Figures from tables and images. They follow Matplotlib's settings, so your own style applies."""

from margpl.plots.style import method_colours, save_figure
from margpl.plots.sweeps import bias_variance_figure, error_images_figure, rmse_map_figure

__all__ = ["bias_variance_figure", "error_images_figure", "method_colours", "rmse_map_figure", "save_figure"]
