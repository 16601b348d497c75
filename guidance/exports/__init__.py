"""The files that are written about a study: records, report, video, tables and DICOM capture."""
