import numpy as np
import pytest
from pydicom import uid
from pydicom.fileset import FileSet

from guidance.errors import Refusal
from guidance.formats.patient_id import hash_id
from guidance.formats.runs import find_runs, open_run, open_runs, read_runs
from guidance.geometry.carm import Geometry
from guidance.geometry.tree import Tree
from guidance.messages import Frame, NewRun, Signal
from tests.formats.making import XA, cine, coronaries, dicom, frames, item, saved

WHOLE = Geometry(
    primary_deg=-30, secondary_deg=25, source_detector_mm=1050, source_isocentre_mm=765, pixel_mm=(0.3, 0.3)
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "séance 1.dcm"


def pixels_of(path):
    return np.array([frame.pixels for frame in open_run(path).frames()])


@pytest.mark.parametrize(
    ("syntax", "bits", "loss"),
    [
        (uid.ImplicitVRLittleEndian, 8, 0),
        (uid.ExplicitVRLittleEndian, 12, 0),
        (uid.ExplicitVRBigEndian, 16, 0),
        (uid.DeflatedExplicitVRLittleEndian, 10, 0),
        (uid.JPEGBaseline8Bit, 8, 3),
        (uid.JPEGExtended12Bit, 12, 6),
        (uid.JPEGLosslessSV1, 8, 0),
        (uid.JPEGLosslessSV1, 12, 0),
        (uid.JPEGLosslessSV1, 16, 0),
        (uid.JPEGLSLossless, 10, 0),
        (uid.JPEG2000Lossless, 14, 0),
        (uid.RLELossless, 8, 0),
        (uid.RLELossless, 12, 0),
    ],
    ids=lambda value: getattr(value, "keyword", None),
)
def test_every_transfer_syntax_gives_the_same_run(path, syntax, bits, loss):
    run = open_run(cine(path, syntax=syntax, bits=bits))
    assert (len(run), run.rows, run.columns, run.geometry, run.notes) == (3, 64, 80, WHOLE, [])
    assert run.times_s == pytest.approx([0, 0.04, 0.08])
    found, wanted = pixels_of(path), frames(bits=bits)
    assert found.dtype == wanted.dtype
    assert np.abs(found.astype(int) - wanted).max() <= loss


def test_a_file_with_no_preamble_and_no_suffix(tmp_path):
    dataset = dicom()
    del dataset.file_meta
    dataset.save_as(tmp_path / "IM1", implicit_vr=True)
    assert np.array_equal(pixels_of(tmp_path / "IM1"), frames())


def test_vessels_are_dark_however_the_values_are_stored(path):
    wanted = frames(bits=12)
    assert np.array_equal(
        pixels_of(cine(path, 4095 - wanted, bits=12, PhotometricInterpretation="MONOCHROME1")), wanted
    )
    assert np.array_equal(pixels_of(cine(path, 4095 - wanted, bits=12, PixelIntensityRelationshipSign=-1)), wanted)
    assert np.array_equal(pixels_of(cine(path, wanted.astype(np.int16) - 2048, bits=12)), wanted)
    assert np.array_equal(pixels_of(cine(path, wanted | 0x8000, bits=12)), wanted)  # an overlay in a spare bit


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEGBaseline8Bit, uid.RLELossless])
def test_a_secondary_capture_in_colour(path, syntax):
    colours = "YBR_FULL_422" if syntax == uid.JPEGBaseline8Bit else "RGB"
    tags = {"Modality": "OT", "SamplesPerPixel": 3, "PhotometricInterpretation": colours, "PlanarConfiguration": 0}
    cine(path, np.stack([frames()] * 3, axis=-1), syntax, **tags)
    assert np.abs(pixels_of(path).astype(int) - frames()).max() <= 3


def test_an_empty_offset_table_with_several_fragments_a_frame(path):
    assert np.array_equal(pixels_of(cine(path, syntax=uid.JPEGLosslessSV1, fragments=3)), frames())


@pytest.mark.parametrize("syntax", [uid.JPEGBaseline8Bit, uid.ExplicitVRLittleEndian])
def test_fewer_frames_than_declared_is_refused_with_both_counts(path, syntax):
    with pytest.raises(Refusal, match=r"séance 1\.dcm: it declares 4 frames but holds 3"):
        open_run(cine(path, syntax=syntax, NumberOfFrames=4))


@pytest.mark.parametrize("syntax", [uid.JPEGBaseline8Bit, uid.RLELossless, uid.ImplicitVRLittleEndian])
def test_a_file_cut_anywhere_is_refused_on_opening(path, syntax):
    whole = cine(path, syntax=syntax).read_bytes()
    for size in [*range(0, 700, 13), *range(700, len(whole) - 10, 211)]:
        path.write_bytes(whole[:size])
        with pytest.raises(Refusal, match=r"séance 1\.dcm: "):
            open_run(path)


def test_frames_are_decoded_only_when_asked_for(path):
    data = cine(path, syntax=uid.JPEGBaseline8Bit).read_bytes()
    last = data.rfind(b"\xff\xd8\xff") + 3
    path.write_bytes(data[:last] + bytes(300) + data[last + 300 :])
    decoded = open_run(path).frames()
    assert [next(decoded).index, next(decoded).index] == [0, 1]
    with pytest.raises(Refusal, match="at frame 2"):
        next(decoded)


def test_shutters_hide_what_any_of_them_covers(path):
    edges = {"LeftVertical": 11, "RightVertical": 70, "UpperHorizontal": 1, "LowerHorizontal": 60}
    tags = {f"Shutter{name}Edge": at for name, at in edges.items()}
    tags |= {"CenterOfCircularShutter": [30, 40], "RadiusOfCircularShutter": 36}
    tags |= {"VerticesOfThePolygonalShutter": [5, 1, 5, 80, 64, 80, 64, 1]}
    first = pixels_of(cine(path, ShutterShape=["RECTANGULAR", "CIRCULAR", "POLYGONAL"], **tags))[0]
    assert np.flatnonzero(first[29])[[0, -1]].tolist() == [10, 69]
    assert np.flatnonzero(first[:, 39])[[0, -1]].tolist() == [4, 59]
    assert first[58, 11] == 0
    assert np.array_equal(first[20:40, 20:60], frames()[0, 20:40, 20:60])


def test_timing(path):
    vector = {"FrameTimeVector": [0, 30, 50], "FrameIncrementPointer": 0x00181065}
    assert open_run(cine(path, **vector)).times_s == pytest.approx([0, 0.03, 0.08])
    assert open_run(path, fps=10).times_s == pytest.approx([0, 0.1, 0.2])
    assert open_run(cine(path, FrameTime=0, CineRate=25)).times_s[1] == pytest.approx(0.04)
    untimed = open_run(cine(path, FrameTime=None))
    assert untimed.times_s[1] == pytest.approx(1 / 15)
    assert "15 frames a second" in untimed.notes[0]


def test_the_detector_spacing_is_used_and_not_the_calibrated_one(path):
    run = open_run(cine(path, ImagerPixelSpacing=[0.2, 0.3], PixelSpacing=[0.15, 0.22]))
    assert run.geometry.pixel_mm == (0.3, 0.2)
    assert "using ImagerPixelSpacing" in run.notes[0]


def test_missing_geometry_is_named_and_can_be_supplied_alone(path):
    cine(path, ImagerPixelSpacing=None, PixelSpacing=[0.22, 0.22], DistanceSourceToPatient="")
    assert read_runs([path]).frames == 3  # no CT, so none is needed
    with pytest.raises(Refusal, match=r'1\.dcm: .* lacks source_isocentre_mm, pixel_mm.*--geometry.*"pixel_mm".*0\.22'):
        read_runs([path], patient=coronaries())
    supplied = Geometry(source_isocentre_mm=765, pixel_mm=(0.3, 0.3))
    assert list(read_runs([path], patient=coronaries(), geometry=supplied))[-1].geometry == WHOLE


def test_a_geometry_file_that_contradicts_a_run_wins_and_says_so(path):
    notes = []
    runs = read_runs([cine(path)], geometry=Geometry(primary_deg=10, secondary_deg=25), report=notes.append)
    assert list(runs)[-1].geometry.primary_deg == 10
    assert notes == [f"{path}: --geometry's primary_deg of 10.0 is used in place of its own -30.0"]


def test_an_impossible_pixel_size_counts_as_missing(path):
    assert open_run(cine(path, ImagerPixelSpacing=[300, 300])).geometry.missing == ["pixel_mm"]


@pytest.mark.parametrize("distance", [0, 76.5, 1050])
def test_an_impossible_value_counts_as_missing(path, distance):
    assert open_run(cine(path, DistanceSourceToPatient=distance)).geometry.missing == ["source_isocentre_mm"]


@pytest.mark.parametrize(
    ("increments", "angles"), [(2, [-30, -28, -26]), ([0, 1, 5], [-30, -29, -25]), ([0, 1], [None] * 3)]
)
def test_a_rotational_run(path, increments, angles):
    run = open_run(cine(path, PositionerMotion="DYNAMIC", PositionerPrimaryAngleIncrement=increments))
    assert [(f.geometry.primary_deg, f.geometry.secondary_deg) for f in run.frames()] == [(a, 25) for a in angles]


def test_enhanced_xa_keeps_its_values_in_functional_groups(path):
    shared = item(
        XRayGeometrySequence=[item(DistanceSourceToIsocenter=765, DistanceSourceToDetector=1050)],
        FramePixelDataPropertiesSequence=[item(ImagerPixelSpacing=[0.3, 0.3])],
    )
    each = [
        item(
            PositionerPositionSequence=[item(PositionerPrimaryAngle=angle, PositionerSecondaryAngle=25)],
            FrameContentSequence=[item(FrameAcquisitionDateTime=stamp)],
        )
        for angle, stamp in ((-30, "20240101235959.95"), (-20, "20240102000000"), (-5, "20240102000000.1"))
    ]
    run = open_run(
        cine(path, **dict.fromkeys(XA), SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=each)
    )
    assert run.geometry == WHOLE
    assert [frame.geometry.primary_deg for frame in run.frames()] == [-30, -20, -5]
    assert run.times_s == pytest.approx([0, 0.05, 0.15], abs=1e-5)


@pytest.mark.parametrize("letters", ["LF", "RF", "LH", "RH", "FL", "FR", "HL", "HR"])
def test_the_picture_is_laid_out_as_its_patient_orientation_says(path, letters):
    camera = open_run(cine(path, PatientOrientation=list(letters), PatientPosition="FFP")).geometry.camera(64, 80)
    towards = {"L": [9, 0, 0], "R": [-9, 0, 0], "H": [0, 0, 9], "F": [0, 0, -9]}
    moves = camera.project(np.array([towards[letter] for letter in letters], float)) - [39.5, 31.5]
    assert (moves.diagonal() > 30).all()


def test_an_orientation_that_says_nothing_at_a_lateral_angle_flips_nothing(path):
    assert open_run(cine(path, PatientOrientation=["L", "F"], PositionerPrimaryAngle=95)).geometry.flip_columns is None
    assert "FFS" in open_run(cine(path, PatientPosition="FFS")).notes[0]


def with_curve(values, step):
    dataset = dicom(RWavePointer=[2])
    for element, kind, value in ((0x10, "US", len(values)), (0x20, "CS", "ECG"), (0x103, "US", 0), (0x114, "US", step)):
        dataset.add_new((0x5000, element), kind, value)
    dataset.add_new((0x5000, 0x3000), "OW", values.astype("<u2").tobytes())
    return dataset


@pytest.mark.parametrize("step", [500, 20], ids=["a second", "a frame"])
def test_an_ecg_curve_is_played_no_earlier_than_its_time(path, step):
    messages = list(read_runs([saved(with_curve(np.arange(60), step), path)]))
    assert [type(message) for message in messages] == [NewRun, *[Signal, Frame] * 3]
    assert [message.r_wave for message in messages[2::2]] == [False, True, False]
    for signal, frame in zip(messages[1::2], messages[2::2], strict=True):
        assert frame.time_s - 0.0021 < signal.times_s[-1] <= frame.time_s
        assert signal.values == pytest.approx(500 * signal.times_s)


def test_a_flat_ecg_is_not_used(path):
    run = open_run(saved(with_curve(np.full(60, 2), 500), path))
    assert (list(run.signals), run.notes) == ([], ["its ECG is flat, and is not used"])


def test_an_ecg_waveform(path):
    channels = [item(ChannelSourceSequence=[item(CodeMeaning=name)]) for name in ("Aortic pressure", "Lead II")]
    group = item(
        NumberOfWaveformChannels=2,
        NumberOfWaveformSamples=30,
        SamplingFrequency=250,
        WaveformBitsAllocated=16,
        WaveformSampleInterpretation="SS",
        ChannelDefinitionSequence=channels,
        WaveformData=np.c_[np.ones(30), -np.arange(30)].astype("<i2").tobytes(),
    )
    (signal,) = open_run(cine(path, WaveformSequence=[group])).signals
    assert signal.values == pytest.approx(-250 * signal.times_s)


def planes(folder, marks="AB"):
    return [
        cine(
            folder / f"{index}.dcm",
            ImageType=["ORIGINAL", "PRIMARY", f"BIPLANE {mark}" if mark != "-" else "SINGLE PLANE"],
            PositionerPrimaryAngle=60 if mark == "B" else -30 + index,
            AcquisitionTime="101500.02" if mark == "B" else "101500",
        )
        for index, mark in enumerate(marks)
    ]


@pytest.mark.parametrize("marks", ["AB", "BA"])
def test_biplane_files_are_the_two_views_of_one_run(tmp_path, marks):
    runs = read_runs(planes(tmp_path, marks))
    found = [(m.index, m.view, m.views, round(m.time_s, 3), m.geometry.primary_deg > 0) for m in list(runs)[1:5]]
    assert found == [(0, 0, 2, 0, False), (0, 1, 2, 0.02, True), (1, 0, 2, 0.04, False), (1, 1, 2, 0.06, True)]
    assert runs.frames == 3


def test_unmarked_files_are_paired_only_when_asked(tmp_path):
    paths = planes(tmp_path, "--")
    assert [len(read_runs(paths, biplane=asked).groups) for asked in (False, True)] == [2, 1]
    with pytest.raises(Refusal, match="no partner"):
        read_runs(paths[:1], biplane=True)
    with pytest.raises(Refusal, match="same angles"):
        read_runs(paths, biplane=True, geometry=WHOLE)


def test_different_patients_are_refused_without_naming_them(tmp_path):
    ids = ("ab123", "AB123 ", "", "zz999")
    *same, other = (cine(tmp_path / f"{index}.dcm", PatientID=name) for index, name in enumerate(ids))
    patient = Tree(coronaries().branches, hash_id("AB123"))
    assert len(read_runs(same, patient=patient).groups) == 3
    for paths, ct in (([*same, other], None), ([other], patient)):
        with pytest.raises(Refusal, match=r"3\.dcm: its patient ID differs.*--ignore-patient-ids") as refusal:
            read_runs(paths, patient=ct)
        assert "zz999" not in str(refusal.value).lower()
        assert read_runs(paths, patient=ct, ignore_ids=True).groups
    assert hash_id("AB123") != patient.patient_hash


def test_a_folder_of_single_frames_goes_by_instance_number(tmp_path):
    for name, number in zip("cab", (1, 2, 3), strict=True):
        tags = {"InstanceNumber": number, "SeriesInstanceUID": "1.2.3", "ContentTime": f"101500.{number}"}
        cine(tmp_path / name, frames()[number - 1 : number], **tags)
    assert np.array_equal(pixels_of(tmp_path), frames())
    assert open_run(tmp_path).times_s == pytest.approx([0, 0.1, 0.2], abs=1e-5)


def test_a_dicomdir_gives_its_cines_in_the_order_taken(tmp_path):
    disc = FileSet()
    study = {"PatientID": "1", "StudyInstanceUID": "1.2", "StudyID": "1", "StudyDate": "20240101", "StudyTime": "10"}
    for number, (time, count) in enumerate((("1030", 2), ("1010", 3), ("1020", 1)), 1):
        series = {"SeriesInstanceUID": f"1.2.{number}", "SeriesNumber": number, "InstanceNumber": 1}
        disc.add(dicom(frames(count), AcquisitionTime=time, **study, **series))
    disc.write(tmp_path)
    for given in (tmp_path, tmp_path / "DICOMDIR"):
        assert [len(run) for run in open_runs(given)] == [3, 2]
    assert [len(open_run(path)) for path in find_runs(tmp_path)[:2]] == [3, 2]
    with pytest.raises(Refusal, match="holds 2 runs"):
        open_run(tmp_path)
    open_runs(tmp_path)[0].path.unlink()
    with pytest.raises(Refusal, match="is not there"):
        open_runs(tmp_path)
