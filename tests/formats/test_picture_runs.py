import struct
from fractions import Fraction

import av
import imagecodecs
import nrrd
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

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


def video(path, codec, pixel_format="yuv420p", times_ms=range(0, 480, 40), display=(0,), **options):
    with av.open(str(path), "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as container:
        stream = container.add_stream(codec, 25, options, width=80, height=64, pix_fmt=pixel_format)
        if path.suffix in (".mp4", ".mkv"):
            stream.codec_context.time_base = Fraction(1, 1000)
            stream.set_display_rotation(display[0], **dict.fromkeys(display[1:], True))
        for pixels, time_ms in zip(FRAMES, times_ms, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "gray")
            frame.pts, frame.time_base = time_ms, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def slicer_sequence(path, axis):
    kinds = ["domain"] * 3
    kinds.insert(axis, "list")
    times = {f"axis {axis} index values": " ".join(STAMPS.values()), f"axis {axis} index type": "numeric"}
    nrrd.write(str(path), np.moveaxis(FRAMES.T[:, :, None], 3, axis), {"kinds": kinds, **times})


def colour_sequence(path):
    header = {
        "kinds": ["RGB-color", "domain", "domain", "domain", "list"],
        "axis 3 index values": " ".join(STAMPS.values()),
    }
    nrrd.write(str(path), np.stack([FRAMES.T[:, :, None]] * 3), header)


def in_milliseconds(path, **header):
    nrrd.write(str(path), FRAMES.T, {"kinds": ["domain", "domain", "time"], "units": ["", "", "ms"], **header})


def imagej(path, truncate=False, **metadata):
    tifffile.imwrite(path, FRAMES, imagej=True, truncate=truncate, byteorder=">", metadata={"axes": "TYX", **metadata})


def with_thumbnail(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(FRAMES[0, ::4, ::4], subfiletype=1, metadata=None)
        tiff.write(FRAMES, metadata=None)


def ome(path, **metadata):
    tifffile.imwrite(path, FRAMES, ome=True, metadata={"axes": "TYX", **metadata})


WRITERS = {  # how each is written, how much it may lose, and whether it has timing
    "png": (lambda path: folder_of(path, ".png"), 0, False),
    "rgba": (lambda path: folder_of(path, ".PNG", "RGBA"), 0, False),
    "jpeg": (lambda path: folder_of(path, ".jpg"), 3, False),
    "tiffs": (lambda path: folder_of(path, ".tif"), 0, False),
    "stack.tif": (lambda path: tifffile.imwrite(path, FRAMES, compression="lzw"), 0, False),
    "jpeg.tif": (lambda path: tifffile.imwrite(path, FRAMES, compression="jpeg", rowsperstrip=16), 6, False),
    "pages.tif": (lambda path: tifffile.imwrite(path, FRAMES, metadata=None), 0, False),
    "white.tif": (lambda path: tifffile.imwrite(path, ~FRAMES, photometric="miniswhite"), 0, False),
    "imagej.tif": (lambda path: tifffile.imwrite(path, FRAMES, imagej=True, metadata={"finterval": 0.04}), 0, True),
    "one directory.tif": (lambda path: imagej(path, True, finterval=40, tunit="ms"), 0, True),
    "truncated.tif": (lambda path: tifffile.imwrite(path, FRAMES, truncate=True), 0, False),
    "thumbnail.tif": (with_thumbnail, 0, False),
    "step.ome.tif": (lambda path: ome(path, TimeIncrement=40, TimeIncrementUnit="ms"), 0, True),
    "planes.ome.tif": (lambda path: ome(path, Plane={"DeltaT": [index / 25 for index in range(12)]}), 0, True),
    "ffv1.mkv": (lambda path: video(path, "ffv1", "gray"), 0, True),
    "colour.seq.nrrd": (colour_sequence, 0, True),
    "ms.seq.nrrd": (
        lambda path: in_milliseconds(path, **{"axis 2 index values": " ".join(map(str, range(0, 480, 40)))}),
        0,
        True,
    ),
    "spaced.nrrd": (lambda path: in_milliseconds(path, spacings=[1, 1, 40], encoding="bzip2"), 0, True),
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
    bad.write_text("<html>Not found</html>")
    with pytest.raises(Refusal, match=r"Frame 10\.jpg: it is not a picture inside"):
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


def first_frame(path):
    return next(open_run(path).frames()).pixels


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif"])
def test_a_picture_is_turned_as_a_viewer_shows_it(tmp_path, suffix, orientation):
    image = Image.fromarray(FRAMES[0])
    image.getexif()[274] = orientation
    path = tmp_path / f"a{suffix}"
    if suffix == ".tif":
        tifffile.imwrite(path, FRAMES[0], extratags=[(274, "H", 1, orientation)])
    else:
        image.save(path, exif=image.getexif(), quality=99)
    assert np.abs(first_frame(path).astype(int) - ImageOps.exif_transpose(image)).max() <= 6


def with_matrix(path, *steps):
    video(path, "h264", crf="8")
    data, (a, b, c, d) = bytearray(path.read_bytes()), (round(65536 * step) for step in steps)
    struct.pack_into(">9i", data, data.index(b"tkhd") + 44, a, b, 0, c, d, 0, 0, 0, 1 << 30)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("steps", "shown"),
    [
        ((0, 1, -1, 0), np.rot90(FRAMES[0], -1)),
        ((0, -1, 1, 0), np.rot90(FRAMES[0])),
        ((-1, 0, 0, -1), np.rot90(FRAMES[0], 2)),
        ((-1, 0, 0, 1), np.fliplr(FRAMES[0])),
    ],
)
def test_a_video_is_turned_as_a_player_shows_it(tmp_path, steps, shown):
    assert np.abs(first_frame(with_matrix(tmp_path / "a.mp4", *steps)).astype(int) - shown).max() <= 5


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize(
    ("display", "shown"),
    [((90,), np.rot90(FRAMES[0])), ((0, "vflip"), FRAMES[0, ::-1]), ((90, "hflip"), np.rot90(FRAMES[0])[:, ::-1])],
)
def test_a_video_keeps_its_uneven_times_and_a_mirror_is_not_taken_for_a_turn(tmp_path, name, display, shown):
    video(
        tmp_path / name,
        "h264",
        times_ms=(times_ms := np.cumsum([0, *[33, 67, 140] * 4])[:12].tolist()),
        crf="8",
        display=display,
    )
    assert open_run(tmp_path / name).times_s == pytest.approx(np.divide(times_ms, 1000))
    assert np.abs(first_frame(tmp_path / name).astype(int) - shown).max() <= 5


@pytest.mark.parametrize(
    ("codec", "name"), [("wmv2", "a.wmv"), ("mpeg2video", "a.mpg"), ("libvpx-vp9", "a.webm"), ("hevc", "a.mov")]
)
def test_other_codecs_open(tmp_path, codec, name):
    video(tmp_path / name, codec)
    assert [frame.time_s for frame in open_run(tmp_path / name).frames()] == pytest.approx(np.arange(12) / 25)


def test_a_trimmed_video_holds_what_a_player_shows(tmp_path):
    video(path := tmp_path / "a.mp4", "h264", crf="8", g="4")
    data = bytearray(path.read_bytes())
    lasting, start = struct.unpack_from(">II", data, at := data.index(b"elst") + 12)
    struct.pack_into(">II", data, at, lasting // 2, start + 16000 * 3 // 25)
    path.write_bytes(data)
    assert np.abs(np.array([frame.pixels for frame in open_run(path).frames()], int) - FRAMES[3:9]).max() <= 5


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_video_with_a_hole_is_refused_in_silence(tmp_path, name, capfd):
    video(path := tmp_path / name, "h264", crf="8", g="1")
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data) * 3 // 4, b"\0") + data[len(data) * 3 // 4 :])
    with pytest.raises(Refusal, match=r"damaged|declares"):
        list(open_run(path).frames())
    assert not capfd.readouterr().err


def test_a_deep_video_keeps_sixteen_bits_or_says_that_it_does_not(tmp_path):
    for bits in (12, 16):
        video(tmp_path / f"{bits}.mkv", "ffv1", f"gray{bits}le")
    assert np.array_equal(first_frame(tmp_path / "16.mkv"), FRAMES[0] * np.uint16(257))
    assert open_run(tmp_path / "12.mkv").notes[0].startswith("8 of its 12 bits")


def test_a_video_is_stretched_as_a_player_shows_it_and_refused_if_askew(tmp_path):
    video(tmp_path / "wide.mp4", "h264", **{"x264-params": "sar=3/2"})
    assert first_frame(tmp_path / "wide.mp4").shape == (64, 120)
    with pytest.raises(Refusal, match="other than a quarter turn"):
        open_run(with_matrix(tmp_path / "a.mp4", 0.8, 0.6, -0.6, 0.8))


def test_one_colour_frame_from_plus_is_one_frame(tmp_path):
    colour = np.stack([FRAMES[0]] * 3, axis=-1)
    nrrd.write(str(tmp_path / "a.igs.nrrd"), colour.T, {"kinds": ["vector", "domain", "domain"]})
    meta_image(tmp_path / "a.igs.mha", colour, NDims=2, DimSize="80 64", ElementNumberOfChannels=3)
    for path in tmp_path.iterdir():
        assert np.array_equal([frame.pixels for frame in open_run(path).frames()], FRAMES[:1])


def test_fractions_and_deep_colours_keep_their_levels(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.stack([frames(1, 12)[0]] * 3, axis=-1)))
    assert np.array_equal(first_frame(tmp_path / "a.png"), frames(1, 12)[0])
    for scale in (1 / 230, 1 / 60):  # the first passes 1 part of the way through
        values = scale * FRAMES * np.linspace(1, 1.1, 12)[:, None, None]
        tifffile.imwrite(tmp_path / "a.tif", values.astype(np.float32))
        found = np.array([frame.pixels for frame in open_run(tmp_path / "a.tif").frames()])
        assert np.corrcoef(found.ravel(), values.ravel())[0, 1] > 0.999


def test_the_numbers_in_a_folder_s_names_place_its_frames(tmp_path):
    folder_of(counted := tmp_path / "counted", ".png")
    (counted / "Frame 1.png").unlink()
    assert open_run(counted, fps=10).times_s[:3] == pytest.approx([0, 0.2, 0.3])
    folder_of(timed := tmp_path / "timed", ".png")
    for index in range(12):
        (timed / f"Frame {index}.png").rename(timed / f"{index / 8}.png")
    assert np.array_equal([frame.pixels for frame in open_run(timed).frames()], FRAMES)


def stamps(times):
    return dict(zip(STAMPS, times, strict=False))


DOUBTFUL = {
    "ms.igs.mha": (lambda path: meta_image(path, FRAMES, **stamps(range(0, 480, 40))), "milliseconds.*--fps"),
    "back.igs.mha": (lambda path: meta_image(path, FRAMES, **stamps(np.arange(12) % 6 / 25)), "frame 6 is not after"),
    "some.igs.mha": (lambda path: meta_image(path, FRAMES, **stamps([0, 0.04])), "frame 2 has no time"),
    "more.igs.mha": (lambda path: meta_image(path, FRAMES, DimSize="80 64 5"), "declares 5 .* holds at least 12"),
    "packed.igs.mha": (lambda path: meta_image(path, FRAMES, True, DimSize="80 64 5"), "5 .* holds at least 12"),
    "fields.igs.mha": (lambda path: meta_image(path, FRAMES[:5], **STAMPS), "declares 5 frames but describes 12"),
    "index.seq.nrrd": (lambda path: in_milliseconds(path, **{"axis 2 index values": "0 40"}), "2 index values"),
    "ms.tif": (lambda path: imagej(path, finterval=40), "milliseconds"),
    "unit.tif": (lambda path: imagej(path, finterval=1, tunit="beats"), "unit of time is 'beats'"),
    "hyperstack.tif": (
        lambda path: tifffile.imwrite(path, FRAMES.reshape(6, 2, 64, 80), imagej=True, metadata={"axes": "TCYX"}),
        "2 channels and 6 frames",
    ),
    "inks.tif": (lambda path: Image.fromarray(FRAMES[0]).convert("CMYK").save(path), "SEPARATED"),
    "animated.png": (lambda path: path.write_bytes(imagecodecs.apng_encode(FRAMES)), "animation of 12 frames"),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_file_that_would_be_misread_is_refused_with_its_cause(tmp_path, name):
    write, cause = DOUBTFUL[name]
    write(tmp_path / name)
    with pytest.raises(Refusal, match=f"{name}: .*{cause}"):
        open_run(tmp_path / name)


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
