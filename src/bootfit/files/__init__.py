"""Tables and images from files as people really save them.

pandas, astropy, pyarrow and openpyxl are slow to import, so each is imported inside the function
that needs it.
"""

from bootfit.files.fits import holds_image, read_image
from bootfit.files.reader import read_table
from bootfit.files.table import Table

__all__ = ["Table", "holds_image", "read_image", "read_table"]
