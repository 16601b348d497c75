"""Stand-ins for a patient and a C-arm. They share no model with the tracker."""
