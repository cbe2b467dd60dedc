"""From a file to the pixels that a model sees. They depend on that file and on `Rules`, and nothing else.

This package imports nothing else of fedward, so that an exported model can carry a copy of it.
"""

from . import views
from .cases import read_cube, read_pictures
from .files import decode_array, decode_file, read_picture
from .picture import Picture, Rules

__all__ = [
    "Picture",
    "Rules",
    "decode_array",
    "decode_file",
    "read_cube",
    "read_picture",
    "read_pictures",
    "views",
]
