"""The report: one self-contained HTML page that says whether the shared model is better, and at what cost."""
