"""Each DICOM field that changes how pixels, time or space are read is honoured, or refused by name."""

import imagecodecs
import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from guidance.errors import Refusal
from guidance.formats.inspection import describe
from guidance.formats.runs import open_run, read_runs
from guidance.geometry.carm import Geometry
from tests.formats.making import cine, coronaries, dicom, frames, item, saved

WANTED = frames(bits=12)
SYNTAXES = [
    uid.ImplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.JPEGBaseline8Bit,
    uid.JPEG2000Lossless,
    uid.RLELossless,
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.dcm"


def pixels_of(path):
    return np.array([frame.pixels for frame in open_run(path).frames()])


def retagged(path, dataset, **tags):
    for keyword, value in tags.items():
        delattr(dataset, keyword) if value is None else setattr(dataset, keyword, value)
    return saved(dataset, path)


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("declared", [2, None])
def test_more_frames_than_declared_is_refused_with_both_counts(path, syntax, declared):
    with pytest.raises(Refusal, match=f"holds 3 frames, but its NumberOfFrames is {declared or 'missing'}"):
        open_run(retagged(path, dicom(syntax=syntax), NumberOfFrames=declared))


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_frames_of_another_size_than_declared_are_refused(path, syntax):
    with pytest.raises(Refusal, match="Rows"):
        pixels_of(retagged(path, dicom(syntax=syntax), Rows=60))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.RLELossless])
@pytest.mark.parametrize("shift", [1, 4])
def test_stored_bits_may_lie_anywhere_in_their_cell(path, syntax, shift):
    dataset = dicom(WANTED << shift | 1, syntax, bits=16)
    assert np.array_equal(pixels_of(retagged(path, dataset, BitsStored=12, HighBit=11 + shift)), WANTED)


@pytest.mark.parametrize(
    ("syntax", "tags", "cause"),
    [
        (uid.JPEGLosslessSV1, {"HighBit": 15}, "HighBit is 15"),
        (uid.ExplicitVRLittleEndian, {"HighBit": 7}, "HighBit of 7"),
        (uid.ExplicitVRLittleEndian, {"BitsAllocated": 12}, "BitsAllocated 12"),
        (uid.ExplicitVRLittleEndian, {"BitsStored": 8, "HighBit": 7}, "more bits than its BitsStored of 8"),
        (uid.JPEGLosslessSV1, {"BitsStored": 10, "HighBit": 9}, "more bits than its BitsStored of 10"),
        (uid.ExplicitVRLittleEndian, {"PhotometricInterpretation": "CMYK"}, "PhotometricInterpretation is CMYK"),
        (uid.ExplicitVRLittleEndian, {"PerFrameFunctionalGroupsSequence": [item()] * 2}, "describes 2"),
    ],
)
def test_a_layout_that_cannot_be_is_refused_by_name(path, syntax, tags, cause):
    with pytest.raises(Refusal, match=cause):
        pixels_of(retagged(path, dicom(syntax=syntax, bits=12), **tags))


def test_an_overlay_in_a_spare_bit_is_not_taken_for_part_of_the_picture(path):
    overlay = np.random.default_rng(0).integers(0, 2, WANTED.shape, np.uint16) << 12
    assert np.array_equal(pixels_of(cine(path, WANTED | overlay, bits=12)), WANTED)


def falling_table():
    table = item()
    table.add_new("LUTDescriptor", "US", [4096, 0, 16])
    table.add_new("LUTData", "OW", np.arange(4096, dtype="<u2")[::-1].tobytes())
    return [table]


@pytest.mark.parametrize(
    ("tags", "inverted"),
    [
        ({"PresentationLUTShape": "INVERSE"}, True),
        ({"PresentationLUTShape": "INVERSE", "PhotometricInterpretation": "MONOCHROME1"}, True),
        ({"RescaleSlope": -1, "RescaleIntercept": 4095}, True),
        ({"RescaleSlope": -1, "PhotometricInterpretation": "MONOCHROME1"}, False),
        ({"ModalityLUTSequence": falling_table()}, True),
        ({"VOILUTSequence": falling_table()}, True),
        ({"PixelIntensityRelationshipSign": 1, "PresentationLUTShape": "INVERSE"}, False),
    ],
)
def test_every_way_of_stating_polarity(path, tags, inverted):
    assert np.array_equal(pixels_of(cine(path, 4095 - WANTED if inverted else WANTED, bits=12, **tags)), WANTED)


def test_signed_pixels_that_are_never_negative_keep_their_black(path):
    assert np.array_equal(pixels_of(cine(path, WANTED.astype(np.int16), bits=16)), WANTED)


def without_markers(data):
    """JFIF's or Adobe's, which lead."""
    return data[:2] + data[4 + int.from_bytes(data[4:6]) :]


@pytest.mark.parametrize("colours", ["RGB", "YBR_FULL"])
@pytest.mark.parametrize("syntax", [uid.JPEGBaseline8Bit, uid.JPEGLSLossless, uid.ExplicitVRLittleEndian])
def test_colours_are_what_the_header_says(path, syntax, colours):
    grey = frames()
    stored = np.stack([grey] * 3 if colours == "RGB" else [grey, *[np.full_like(grey, 128)] * 2], axis=-1)
    dataset = dicom(stored, syntax, SamplesPerPixel=3, PhotometricInterpretation=colours, PlanarConfiguration=0)
    if syntax == uid.JPEGBaseline8Bit:
        options = {"level": 98, "colorspace": "YCbCr", "outcolorspace": "YCbCr", "subsampling": "444"}
        dataset.PixelData = encapsulate([without_markers(imagecodecs.jpeg8_encode(f, **options)) for f in stored])
    assert np.abs(pixels_of(saved(dataset, path)).astype(int) - grey).max() <= 3


def stamped(*stamps):
    return [item(FrameContentSequence=[item(FrameAcquisitionDateTime=f"20240101100000.{at}")]) for at in stamps]


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"FrameTime": 0.0667}, "seconds are given for milliseconds"),
        ({"FrameTime": 66667}, "66.67 s apart"),
        ({"FrameTime": None, "FrameTimeVector": [0, 40, 40]}, "FrameTimeVector times 3 frames, and it holds 8"),
        ({"FrameTime": None, "FrameTimeVector": list(range(0, 320, 40))}, "should hold the steps"),
        ({"PerFrameFunctionalGroupsSequence": stamped(*"01243567")}, "frame 4 is not after"),
    ],
)
def test_times_that_no_run_has_are_refused_unless_a_rate_is_given(path, tags, cause):
    with pytest.raises(Refusal, match=rf"run\.dcm: .*{cause}.*--fps"):
        open_run(cine(path, frames(8), **tags))
    assert open_run(path, fps=10).times_s == pytest.approx(np.arange(8) / 10)


def test_frames_that_are_missing_from_a_folder_leave_a_gap_in_time(tmp_path):
    for number in (1, 2, 3, 6):
        cine(tmp_path / str(number), frames(1), InstanceNumber=number, SeriesInstanceUID="1.2")
    assert open_run(tmp_path).times_s == pytest.approx([0, 0.04, 0.08, 0.2])


def layout_of(geometry):
    return geometry.rotation_deg or 0, bool(geometry.flip_columns)


def field_of_view(position, turn_deg, flip):
    return {"PatientPosition": position, "FieldOfViewRotation": turn_deg, "FieldOfViewHorizontalFlip": flip}


@pytest.mark.parametrize(
    ("stated", "layout"),
    [(("HFS", 90, "YES"), (90, True)), (("FFS", 180, "NO"), (0, False)), (("HFP", 0, "NO"), (0, False))],
)
def test_the_field_of_view_is_turned_against_the_detector(path, stated, layout):
    assert layout_of(open_run(cine(path, **field_of_view(*stated))).geometry) == layout


def test_an_enhanced_file_gives_the_patient_s_position_as_codes(path):
    tags = {"PatientGantryRelationshipCodeSequence": [item(CodeValue="102541007")]}
    tags["PatientOrientationCodeSequence"] = [item(PatientOrientationModifierCodeSequence=[item(CodeValue="F-10340")])]
    geometry = open_run(cine(path, **field_of_view(None, 180, "NO"), **tags)).geometry
    assert (geometry.patient_position, geometry.missing, layout_of(geometry)) == ("FFS", [], (0, False))


@pytest.mark.parametrize("stated", [("FFS", 0, "NO"), ("HFP", 0, "YES"), ("FFP", 180, "YES"), (None, 180, "NO")])
def test_a_layout_that_the_file_leaves_open_must_be_given(path, stated):
    cine(path, **field_of_view(*stated))
    assert "FieldOfViewRotation" in describe(path)["notes"][-1]
    for given in (None, Geometry(primary_deg=-30, secondary_deg=25)):
        with pytest.raises(Refusal, match=r"FieldOfViewRotation .* refer to the detector.*rotation_deg"):
            read_runs([path], patient=coronaries(), geometry=given)
    geometry = list(read_runs([path], patient=coronaries(), geometry=Geometry(rotation_deg=180)))[-1].geometry
    assert (geometry.primary_deg, layout_of(geometry)) == (-30, (180, False))


@pytest.mark.parametrize(("letters", "angles"), [("RF", [-160, -150, -140]), ("AF", [-100, 0, 100])])
def test_patient_orientation_is_judged_at_the_first_frame_s_own_angle(path, letters, angles):
    tags = {"PositionerMotion": "DYNAMIC", "PositionerPrimaryAngle": 0, "PositionerPrimaryAngleIncrement": angles}
    run = open_run(cine(path, PatientOrientation=list(letters), **tags))
    assert [(each.primary_deg, layout_of(each)) for each in run.geometries] == [(a, (0, False)) for a in angles]


def test_a_layout_may_change_from_frame_to_frame(path):
    groups = [
        item(PatientOrientationInFrameSequence=[item(PatientOrientation=list(own))]) for own in ("LF", "LF", "RF")
    ]
    run = open_run(cine(path, PerFrameFunctionalGroupsSequence=groups))
    assert [layout_of(each) for each in run.geometries] == [(0, False), (0, False), (0, True)]


def test_increments_count_even_where_motion_is_not_stated(path):
    assert open_run(cine(path, PositionerPrimaryAngleIncrement=[0, 2, 4])).geometries[2].primary_deg == -26


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"PositionerMotion": "STATIC", "PositionerPrimaryAngleIncrement": [0, 2, 4]}, "PositionerMotion is STATIC"),
        ({"PositionerMotion": "DYNAMIC", "PositionerPrimaryAngleIncrement": [-30, -28, -26]}, "not offsets"),
        ({"PositionerMotion": "DYNAMIC", "PositionerPrimaryAngleIncrement": [0, 1, 2, 3]}, "a value for each frame"),
        ({"DetectorPrimaryAngle": 20}, "DetectorPrimaryAngle"),
        ({"FieldOfViewDimensions": [38, 48]}, "FieldOfViewDimensions need 2 times"),
    ],
)
def test_geometry_that_contradicts_itself_is_not_used(path, tags, cause):
    with pytest.raises(Refusal, match=cause):
        read_runs([cine(path, **tags)], patient=coronaries())


@pytest.mark.parametrize("quarters", range(4))
@pytest.mark.parametrize("flip", ["NO", "YES"])
def test_the_central_ray_is_found_in_a_cut_and_turned_field_of_view(path, quarters, flip):
    detector = np.zeros((200, 200), np.uint8)
    detector[50, 90] = 255
    stored = np.rot90(detector[30:94, 20:100], -quarters)[:, :: -1 if flip == "YES" else 1]
    tags = {
        "PositionOfIsocenterProjection": [50, 90],
        "FieldOfViewOrigin": [30, 20],
        "DetectorElementSpacing": [0.3] * 2,
    }
    run = open_run(cine(path, stored[None], **field_of_view("HFS", 90 * quarters, flip), **tags))
    assert run.geometry.centre_px == tuple(np.argwhere(stored)[0][::-1])
