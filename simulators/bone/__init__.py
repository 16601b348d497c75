"""Procedural bones, an X-ray renderer for any mesh, and a knee and a hip to try the tracker on."""
