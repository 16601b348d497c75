from dataclasses import replace

import nibabel
import nrrd
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from guidance.errors import Refusal
from guidance.formats.patient_id import matches
from guidance.formats.volumes import read_volume
from guidance.formats.volumes.labels import labels_in
from guidance.geometry.volume import Volume
from guidance.pipeline.preparing import prepare
from tests.formats.making import meta_image, volume_file

NAMES = ["mask.nii.gz", "mask.nii", "mask.nrrd", "mask.mha", "seg.dcm", "slices"]
PLACEMENT = np.eye(4)
PLACEMENT[:3] = np.c_[Rotation.from_rotvec([0.2, -0.1, 0.3]).as_matrix() * [0.4, 0.5, 0.8], [-60, 35, -900]]
MASK = Volume(np.random.default_rng(0).choice(np.uint8([0, 0, 0, 1, 2]), (9, 7, 6)), PLACEMENT)


def stored_another_way(volume):
    turned = Volume(volume.values.transpose(2, 0, 1), volume.lps_from_voxel[:, [2, 0, 1, 3]])
    return turned.sliced(slice(None), slice(None, None, -1), slice(None))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("volume", [MASK, stored_another_way(MASK)], ids=["upright", "turned and flipped"])
def test_every_format_and_orientation_gives_the_same_patient_coordinates(tmp_path, name, volume):
    found = read_volume(volume_file(tmp_path / f"é {name}", volume)).upright()
    assert np.array_equal(found.values, MASK.values)
    assert found.lps_from_voxel == pytest.approx(PLACEMENT, abs=1e-3)
    assert labels_in(found) == [1, 2]


def test_a_segmentation_may_leave_out_empty_slices(tmp_path):
    values = MASK.values * np.uint8([1, 0, 1, 0, 0, 1])
    found = read_volume(volume_file(tmp_path / "seg.dcm", replace(MASK, values=values), PatientID="p7"))
    assert np.array_equal(found.values, values)
    assert found.label_names == {1: "part 1", 2: "part 2"}
    assert matches(found.patient_hash, "P7") and not matches(found.patient_hash, "p8")


def test_slicer_layers_keep_the_whole_of_the_chosen_segment(tmp_path):
    layers = np.stack([MASK.values > 0, MASK.values == 2]).astype(np.uint8)
    header = {"space": "right-anterior-superior", "space directions": np.r_[np.full((1, 3), np.nan), np.eye(3)]}
    for index, name in enumerate(("heart", "arteries")):
        header |= {f"Segment{index}_Name": name, f"Segment{index}_Layer": index, f"Segment{index}_LabelValue": 1}
    nrrd.write(str(path := tmp_path / "a.seg.nrrd"), layers, header)
    for label in (1, 2):
        found = read_volume(path, labels=(label,))
        assert np.array_equal(found.values == label, layers[label - 1])
    assert found.lps_from_voxel.diagonal().tolist() == [-1, -1, 1, 1]


def test_one_file_chooses_its_series_and_a_missing_slice_is_refused(tmp_path):
    folder = volume_file(tmp_path / "ct", MASK, SeriesDescription="75%")
    for file in volume_file(tmp_path / "other", replace(MASK, values=MASK.values + 5)).iterdir():
        file.rename(folder / f"other {file.name}")
    with pytest.raises(Refusal, match=r"2 volumes; name any file.*75%"):
        read_volume(folder)
    assert np.array_equal(read_volume(folder / "IM0").values, MASK.values)
    (folder / "IM1").unlink()
    with pytest.raises(Refusal, match="some are missing"):
        read_volume(folder / "IM0")


@pytest.mark.parametrize("name", NAMES[:-1])
@pytest.mark.parametrize("share", [0, 0.2, 0.6, 0.95])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name, share):
    path = volume_file(tmp_path / name, MASK)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(Refusal, match=name):
        read_volume(path)


def test_a_volume_beyond_the_limit_is_refused_from_its_header(tmp_path):
    image = nibabel.Nifti1Image(MASK.values, np.eye(4))
    image.header.set_data_shape((4000, 4000, 4000))
    (tmp_path / "a.nii").write_bytes(image.header.binaryblock + bytes(100))
    (tmp_path / "b.nrrd").write_text("NRRD0004\ntype: uchar\ndimension: 3\nsizes: 4000 4000 4000\nencoding: gzip\n\nxx")
    meta_image(tmp_path / "c.mha", MASK.values, DimSize="4000 4000 4000")
    for path in tmp_path.iterdir():
        with pytest.raises(Refusal, match="4000 by 4000 by 4000 voxels; the limit is 1,000,000,000"):
            read_volume(path)


def test_a_volume_with_no_place_or_size_is_refused(tmp_path):
    nibabel.save(nibabel.Nifti1Image(MASK.values, None), tmp_path / "a.nii")
    nrrd.write(str(tmp_path / "b.nrrd"), MASK.values)
    meta_image(tmp_path / "c.mha", MASK.values)
    for path in tmp_path.iterdir():
        with pytest.raises(Refusal, match="it does not"):
            read_volume(path)


RAS = np.diag([-1, -1, 1, 1]) @ PLACEMENT


def nifti(path, qform, sform):
    image = nibabel.Nifti1Image(MASK.values, None)
    image.set_qform(qform, "scanner")
    image.set_sform(sform, "aligned")
    nibabel.save(image, path)
    return path


@pytest.mark.parametrize("change", [np.diag([-1, 1, 1, 1]), np.diag([2, 2, 2, 1]), np.eye(4) + 9 * np.eye(4, k=3)])
def test_a_qform_and_an_sform_that_disagree_are_refused(tmp_path, change):
    with pytest.raises(Refusal, match="qform and sform disagree"):
        read_volume(nifti(tmp_path / "a.nii", RAS, RAS @ change))


def test_an_sform_may_hold_the_shear_that_a_qform_cannot(tmp_path):
    sheared = RAS @ (np.eye(4) + 0.5 * np.eye(4, k=2) * [0, 0, 1, 0])
    found = read_volume(nifti(tmp_path / "a.nii", sheared, sheared))
    assert found.lps_from_voxel == pytest.approx(np.diag([-1, -1, 1, 1]) @ sheared, abs=1e-3)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_a_nifti_s_order_scale_units_and_extensions(tmp_path, kind, name):
    values = 100.5 * MASK.values - 300
    image = kind(values, np.diag([0.001] * 3 + [1]) @ RAS, kind.header_class(endianness=">"), dtype=np.int16)
    image.header.set_xyzt_units("meter")
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"made for a test"))
    nibabel.save(image, tmp_path / name)
    found = read_volume(tmp_path / name)
    assert found.values == pytest.approx(values, abs=0.01)
    assert found.lps_from_voxel == pytest.approx(PLACEMENT, abs=1e-3)


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr"])
def test_a_nrrd_s_encodings_and_units(tmp_path, encoding, name):
    header = {"space": "RAS", "space directions": RAS[:3, :3].T / 10, "space origin": RAS[:3, 3] / 10}
    header |= {"space units": ["cm"] * 3, "encoding": encoding}
    nrrd.write(str(tmp_path / name), MASK.values.astype(">i2"), header)
    found = read_volume(tmp_path / name)
    assert np.array_equal(found.values, MASK.values)
    assert found.lps_from_voxel == pytest.approx(PLACEMENT)


def test_a_meta_image_s_units_and_intensities(tmp_path):
    fields = {"ElementSpacing": "0.04 0.05 0.08", "DistanceUnits": "cm", "ElementToIntensityFunctionOffset": -1024}
    found = read_volume(meta_image(tmp_path / "a.mha", MASK.values.T, AnatomicalOrientation="RAI", **fields))
    assert found.spacing_mm == pytest.approx(MASK.spacing_mm)
    assert np.array_equal(found.values, MASK.values - 1024.0)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("a.nrrd", b"left-posterior-superior", b"3D-left-handed", "its space is 3d-left-handed"),
        ("a.nrrd", b"encoding", b'space units: "px" "px" "px"\nencoding', "unit of length is 'px'"),
        ("a.nrrd", b"sizes: 9 7 6", b"sizes: 9 7 4", "declares 4 .* holds at least 6"),
        ("a.nrrd", b"uint8", b"uint16", "endian is missing"),
        ("a.mha", b"DimSize = 9 7 6", b"DimSize = 9 6 6", "size or type is wrong"),
        ("a.mha", b"NDims = 3", b"NDims = 3\nAnatomicalOrientation = LAI", "AnatomicalOrientation of LAI .* disagree"),
        ("a.nii", bytes([9, 0, 7, 0, 6, 0]), bytes([9, 0, 7, 0, 3, 0]), "declares 3 .* holds at least 6"),
    ],
)
def test_a_header_that_contradicts_its_file_is_refused(tmp_path, name, old, new, cause):
    path = volume_file(tmp_path / name, MASK)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(Refusal, match=cause):
        read_volume(path)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"RescaleIntercept": None}, "no RescaleIntercept"),
        ({"RescaleType": "MGML"}, "RescaleType is MGML"),
        ({"ImageOrientationPatient": [0.5, 0, 0, 0, 0.5, 0]}, "ImageOrientationPatient"),
    ],
)
def test_a_ct_whose_values_or_axes_are_not_a_ct_s_is_refused(tmp_path, tags, cause):
    with pytest.raises(Refusal, match=cause):
        read_volume(volume_file(tmp_path / "ct", MASK, **tags))


@pytest.mark.parametrize("side_mm", [0.04, 4])
def test_a_mask_of_a_size_that_no_heart_has_is_refused(tmp_path, side_mm):
    rod = np.pad(np.ones((300, 6, 6), np.uint8), 2)
    with pytest.raises(Refusal, match=f"as no heart does; are its voxels really {side_mm} by"):
        prepare(volume_file(tmp_path / "a.nii", Volume(rod, np.diag([side_mm] * 3 + [1]))))


def test_a_label_that_fills_the_scan_is_refused_before_it_is_worked_on(tmp_path):
    with pytest.raises(Refusal, match="fills 32,768,000 voxels; the limit"):
        prepare(volume_file(tmp_path / "a.nii", Volume(np.ones((320, 320, 320), np.uint8), PLACEMENT)))
