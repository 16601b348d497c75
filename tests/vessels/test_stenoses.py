"""Dips in width that are no lesion of the vessel that they are read on."""

import cv2
import numpy as np

from guidance.vessels.features import find_features
from guidance.vessels.stenoses import FIELD_MM, find_stenoses
from guidance.vessels.tracing import Vessel

PIXEL_MM = FIELD_MM / 512
DOWN_MM, ACROSS_MM = np.indices((512, 512)) * PIXEL_MM - FIELD_MM / 2


def tube(beside_mm, radius_mm):
    return 2 * np.sqrt(np.maximum(radius_mm**2 - beside_mm**2, 0))


def line(start_mm, stop_mm, radius_mm):
    points_px = (np.linspace(start_mm, stop_mm, 150) + FIELD_MM / 2) / PIXEL_MM
    return Vessel(points_px, np.full(150, radius_mm / PIXEL_MM), np.zeros(150, int), -1)


def stenoses(chord_mm, *vessels):
    pixels = (160 * np.exp(-cv2.GaussianBlur(0.12 * chord_mm, (0, 0), 1))).astype(np.uint8)
    features = find_features(pixels, probability=(chord_mm > 0).astype(np.float32))
    return find_stenoses(pixels, PIXEL_MM, features, vessels)


def narrowed(radius_mm):
    return tube(DOWN_MM, radius_mm * (1 - 0.6 * np.cos(np.pi * np.clip(ACROSS_MM / 12, -0.5, 0.5)) ** 2))


def test_two_branches_through_one_narrowing_report_it_once():
    assert len(stenoses(narrowed(1.5), line((-40, 0), (40, 0), 1.5), line((-35, 0), (45, 0), 1.5))) == 1


def test_a_twig_between_two_wide_shadows_has_no_lesion():
    radius_mm = np.where(np.abs(ACROSS_MM) < 6, 0.5, 1.6)
    assert not stenoses(tube(DOWN_MM, radius_mm), line((-40, 0), (40, 0), 0.8))
    assert stenoses(tube(DOWN_MM, radius_mm), line((-40, 0), (40, 0), 1.4))
