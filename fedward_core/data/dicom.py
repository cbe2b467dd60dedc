"""What a DICOM header says about whose image it is. pydicom is imported only when there is some."""


def patient_of(path: str) -> str:
    """The header's patient id, or an empty string."""
    import pydicom

    header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["PatientID"], force=True)
    return str(header.get("PatientID") or "").strip()
