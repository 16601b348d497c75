import av
import nrrd
import numpy as np
import pytest
import tifffile
from PIL import Image

from guidance.errors import Refusal
from guidance.formats.runs import find_runs, open_run
from tests.formats.making import cine, frames, meta_image

FRAMES = frames(12)
STAMPS = {f"Seq_Frame{index:04d}_Timestamp": f"{700 + index / 25:.3f}" for index in range(12)}


def folder_of(path, suffix, mode="L"):
    path.mkdir()
    for index, frame in enumerate(FRAMES):
        Image.fromarray(frame).convert(mode).save(path / f"Frame {index}{suffix}", quality=98)
    for litter in (f"._Frame 0{suffix}", "Thumbs.db"):
        (path / litter).write_bytes(b"\0\5\26\7")


def video(path, codec, pixel_format="yuv420p", **options):
    with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream(codec, 25, options, width=80, height=64, pix_fmt=pixel_format)
        for frame in [*(av.VideoFrame.from_ndarray(frame, "gray") for frame in FRAMES), None]:
            container.mux(stream.encode(frame))


def slicer_sequence(path, axis):
    kinds = ["domain"] * 3
    kinds.insert(axis, "list")
    times = {f"axis {axis} index values": " ".join(STAMPS.values()), f"axis {axis} index type": "numeric"}
    nrrd.write(str(path), np.moveaxis(FRAMES.T[:, :, None], 3, axis), {"kinds": kinds, **times})


WRITERS = {  # how each is written, how much it may lose, and whether it has timing
    "png": (lambda path: folder_of(path, ".png"), 0, False),
    "rgba": (lambda path: folder_of(path, ".PNG", "RGBA"), 0, False),
    "jpeg": (lambda path: folder_of(path, ".jpg"), 3, False),
    "tiffs": (lambda path: folder_of(path, ".tif"), 0, False),
    "stack.tif": (lambda path: tifffile.imwrite(path, FRAMES, compression="lzw"), 0, False),
    "pages.tif": (lambda path: tifffile.imwrite(path, FRAMES, metadata=None), 0, False),
    "white.tif": (lambda path: tifffile.imwrite(path, ~FRAMES, photometric="miniswhite"), 0, False),
    "imagej.tif": (lambda path: tifffile.imwrite(path, FRAMES, imagej=True, metadata={"finterval": 0.04}), 0, True),
    "h264.mp4": (lambda path: video(path, "h264", crf="8"), 5, True),
    "ffv1.avi": (lambda path: video(path, "ffv1", "gray"), 0, True),
    "mpeg4.avi": (lambda path: video(path, "mpeg4", qmax="1", qmin="1", bf="2"), 6, True),
    "raw.igs.mha": (lambda path: meta_image(path, FRAMES, **STAMPS), 0, True),
    "deflated.mha": (lambda path: meta_image(path, FRAMES, True, **STAMPS), 0, True),
    "turned.igs.mha": (lambda path: meta_image(path, FRAMES[:, ::-1], UltrasoundImageOrientation="MNA"), 0, False),
    "plus.igs.nrrd": (lambda path: nrrd.write(str(path), FRAMES.T, dict(STAMPS)), 0, True),
    "first.seq.nrrd": (lambda path: slicer_sequence(path, 0), 0, True),
    "last.seq.nrrd": (lambda path: slicer_sequence(path, 3), 0, True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_run(tmp_path, name):
    write, loss, timed = WRITERS[name]
    write(path := tmp_path / f"cœur d'été {name}")
    run = open_run(path)
    assert (len(run), run.rows, run.columns) == FRAMES.shape
    assert run.times_s == pytest.approx(np.arange(12) / (25 if timed else 15))
    assert bool(run.notes) != timed
    for _ in range(2):
        assert np.abs(np.array([frame.pixels for frame in run.frames()], int) - FRAMES).max() <= loss
    assert find_runs(tmp_path) == [path]


@pytest.mark.parametrize("name", [name for name in WRITERS if "." in name])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.9])
def test_a_file_that_is_cut_short_never_passes_as_a_shorter_run(tmp_path, name, share):
    WRITERS[name][0](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(Refusal, match=name):
        list(open_run(path).frames())


def test_a_bad_image_in_a_folder_is_named(tmp_path):
    folder_of(folder := tmp_path / "run", ".jpg")
    bad = folder / "Frame 10.jpg"
    bad.write_bytes(bad.read_bytes()[:-200])
    with pytest.raises(Refusal, match=r"Frame 10\.jpg: the file is cut short"):
        list(open_run(folder).frames())
    Image.new("L", (70, 70)).save(bad)
    with pytest.raises(Refusal, match="frame 10 is 70 by 70 pixels, not 80 by 64"):
        list(open_run(folder).frames())


def test_sixteen_bits_are_kept(tmp_path):
    Image.fromarray(frames(1, 16)[0]).save(tmp_path / "still.png")
    assert np.array_equal(next(open_run(tmp_path / "still.png").frames()).pixels, frames(1, 16)[0])


def test_frames_that_plus_marked_invalid_are_left_out(tmp_path):
    run = open_run(meta_image(tmp_path / "a.igs.mha", FRAMES, **STAMPS, Seq_Frame0001_ImageStatus="INVALID"))
    assert run.times_s[:2] == pytest.approx([0, 0.08])
    assert np.array_equal([frame.pixels for frame in run.frames()], np.delete(FRAMES, 1, axis=0))


def test_a_playlist_named_as_video_opens_nothing_else(tmp_path):
    video(tmp_path / "private.avi", "ffv1", "gray")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile private.avi\n")
    with pytest.raises(Refusal, match=r"list\.mp4"):
        open_run(tmp_path / "list.mp4")


def test_what_is_not_a_run_is_refused_with_its_cause(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "letter.doc").write_text("Dear colleague")
    cine(tmp_path / "slice.dcm", Modality="CT")
    causes = {"absent": "No such file", "empty": "no images", "letter.doc": "not DICOM", "slice.dcm": "it is CT"}
    for name, cause in causes.items():
        with pytest.raises(Refusal, match=f"{name}: .*{cause}"):
            open_run(tmp_path / name)
