"""Tests of the page, the report and the exports."""
