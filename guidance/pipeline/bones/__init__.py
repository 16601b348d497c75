"""Bones from files: building a model, tracking a recorded trial, and opening a live tracker."""
