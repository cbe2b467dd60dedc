"""A pydicom decoder plugin for the compressions that Pillow lacks, on imagecodecs.

pydicom's own plugins for lossless JPEG need a GPL library, or GDCM.
"""

import threading
from typing import Any

_JPEG = ("1.2.840.10008.1.2.4.51", "1.2.840.10008.1.2.4.57", "1.2.840.10008.1.2.4.70")
_JPEG_LS = ("1.2.840.10008.1.2.4.80", "1.2.840.10008.1.2.4.81")
_JPEG_2000 = tuple(f"1.2.840.10008.1.2.4.{number}" for number in (90, 91, 201, 202, 203))
_LABEL = __name__
_REGISTERING = threading.Lock()


def plugin_for(syntax: str) -> str:
    """The name of the plugin that decodes a transfer syntax, or an empty string for pydicom's own choice."""
    from pydicom.pixels import get_decoder

    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise ValueError(
            f"it is compressed as {getattr(syntax, 'name', syntax)}, which is not read"
        ) from None
    if not is_available(syntax):
        return ""
    with _REGISTERING:
        if _LABEL not in decoder.available_plugins:
            decoder.add_plugin(_LABEL, (__name__, "decode_frame"))
    return _LABEL


def is_available(syntax: str) -> bool:
    """pydicom asks this of a plugin."""
    return syntax in (*_JPEG, *_JPEG_LS, *_JPEG_2000)


def decode_frame(content: bytes, runner: Any) -> bytes:
    """One frame's samples, interleaved, in the colour space that the header names."""
    import imagecodecs

    if runner.transfer_syntax in _JPEG:
        if b"\xff\xd9" not in content[-64:]:  # libjpeg would fill in what is missing with grey.
            raise ValueError("its JPEG data is cut short")
        unconverted = "RGB" if runner.samples_per_pixel == 3 else None
        samples = imagecodecs.jpeg8_decode(content, colorspace=unconverted, outcolorspace=unconverted)
    elif runner.transfer_syntax in _JPEG_LS:
        samples = imagecodecs.jpegls_decode(content)
    else:
        samples = imagecodecs.jpeg2k_decode(content)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", int(samples.shape[:2] != (runner.rows, runner.columns)))
    runner.set_option("bits_allocated", 8 * samples.itemsize)
    return samples.tobytes()
