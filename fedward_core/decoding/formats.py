"""Telling what a file is. Its first bytes decide, since exports often have no extension or a wrong one."""

import re
from pathlib import Path

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp")
DICOM_SUFFIXES = (".dcm", ".dicom")
NIFTI_SUFFIXES = (".nii", ".nii.gz")
SLIDE_SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".svslide", ".vms", ".isyntax", ".czi", ".qptiff")

HEAD_BYTES = 132

_PICTURE = re.compile(rb"\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|BM.{4}\0{4}|RIFF.{4}WEBP", re.DOTALL)
# Without a preamble, a DICOM file begins with an early element of group 2 or 8: its tag, and then its
# type or a short length.
_BARE_DICOM = re.compile(rb"[\x02\x08]\0.\0([A-Z]{2}|.\0\0\0)|\0\x08\0.[A-Z]{2}", re.DOTALL)
_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{1,3}$")
_STRAYS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini", "dicomdir"}


def is_stray(name: str) -> bool:
    """Whether a file or folder is hidden, or is one that operating systems and tools leave among the data."""
    return name.startswith(".") or name.lower() in _STRAYS


def is_dicom_head(head: bytes) -> bool:
    """Whether a file that begins with these `HEAD_BYTES` bytes is DICOM."""
    return head[128:132] == b"DICM" or _BARE_DICOM.match(head) is not None


def is_dicom(path: str) -> bool:
    """Whether a file is DICOM. One that is named as a picture is not opened to find out."""
    name = path.lower()
    return not name.endswith(PICTURE_SUFFIXES) and (
        name.endswith(DICOM_SUFFIXES) or is_dicom_head(_head(path))
    )


def is_image(path: str) -> bool:
    """Whether a file in a data folder is meant as an image. Reading it may still refuse it, by name."""
    name = path.lower()
    if name.endswith(PICTURE_SUFFIXES + DICOM_SUFFIXES + NIFTI_SUFFIXES + SLIDE_SUFFIXES):
        return True
    head = _head(path)
    # Some other formats, such as cameras' raw files, begin as a TIFF that holds only a thumbnail.
    return is_dicom_head(head) or (_PICTURE.match(head) is not None and not _EXTENSION.search(name))


def _head(path: str) -> bytes:
    try:
        with Path(path).open("rb", buffering=0) as file:
            return file.read(HEAD_BYTES)
    except OSError:
        return b""
