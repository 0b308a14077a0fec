"""Tables and images from files as people really save them."""

from bootfit.files.fits import holds_image, read_image
from bootfit.files.reader import read_table
from bootfit.files.table import Table

__all__ = ["Table", "holds_image", "read_image", "read_table"]
