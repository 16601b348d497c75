import base64
import json
import lzma
import zlib
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest

from guidance.errors import Refusal
from guidance.formats.centrelines import is_centreline_file, read_centrelines, read_points, write_centrelines
from guidance.formats.geometry import read_geometry
from guidance.formats.output import atomic_path
from guidance.formats.vtk import read_polydata
from guidance.geometry.tree import Tree
from tests.formats.making import coronaries, distance_mm, whole_paths

TREE = coronaries()
PATHS = whole_paths(TREE)
RAS = [path * [-1, -1, 1, 1] for path in PATHS]
PACKERS = {"ZLib": zlib.compress, "LZMA": lzma.compress, "LZ4": imagecodecs.lz4_encode}


def vtp(where="binary", packer=None, size="UInt32", order="<", paths=PATHS):
    appended = bytearray()

    def array(name, values, kind):
        start = f'<DataArray Name="{name}" type="{kind}" NumberOfComponents="{values[0].size}"'
        if where == "ascii":
            return f'{start} format="ascii">{" ".join(map(str, values.ravel()))}</DataArray>'
        data = values.astype(np.dtype(kind.lower()).newbyteorder(order)).tobytes()
        blocks = [PACKERS[packer](data[at : at + 4096]) for at in range(0, len(data), 4096)] if packer else []
        sizes = [len(blocks), 4096, len(data) % 4096, *map(len, blocks)] if packer else [len(data)]
        header = np.array(sizes, np.dtype(size.lower()).newbyteorder(order)).tobytes()
        parts = [header, b"".join(blocks)] if packer else [header + data]
        stored = b"".join(parts if where == "raw" else map(base64.b64encode, parts))
        if where == "binary":
            return f'{start} format="binary">\n {stored.decode()}\n</DataArray>'
        appended.extend(stored)
        return f'{start} format="appended" offset="{len(appended) - len(stored)}"/>'

    rows = np.vstack(paths)
    compressor = f'compressor="vtk{packer}DataCompressor"' if packer else ""
    text = f"""<VTKFile type="PolyData" byte_order="{"Big" if order == ">" else "Little"}Endian" header_type="{size}"
    {compressor}><PolyData><Piece NumberOfPoints="{len(rows)}" NumberOfLines="{len(paths)}">
    <PointData>{array("MaximumInscribedSphereRadius", rows[:, 3], "Float64")}</PointData>
    <Points>{array("Points", rows[:, :3], "Float32")}</Points>
    <Lines>{array("connectivity", np.arange(len(rows)), "Int64")}
    {array("offsets", np.cumsum([len(path) for path in paths]), "Int32")}</Lines></Piece></PolyData>"""
    tail = b'<AppendedData encoding="%s">\n _%s\n</AppendedData>' % (where.encode(), appended) if appended else b""
    return text.encode() + tail + b"</VTKFile>"


def legacy(binary=False, offsets=False, title="centrelines", paths=PATHS):
    def values(numbers, code):
        return np.asarray(numbers, code).tobytes() if binary else " ".join(map(str, np.ravel(numbers))).encode()

    rows, ends = np.vstack(paths), np.cumsum([0] + [len(path) for path in paths])
    if offsets:
        lines = [f"LINES {len(ends)} {len(rows)}\nOFFSETS vtktypeint64", values(ends, ">i8")]
        lines += ["CONNECTIVITY vtktypeint64", values(np.arange(len(rows)), ">i8")]
    else:
        packed = np.insert(np.arange(len(rows)), ends[:-1], np.diff(ends))
        lines = [f"LINES {len(paths)} {len(packed)}", values(packed, ">i4")]
    parts = ["# vtk DataFile Version 4.2", title, "BINARY" if binary else "ASCII", "DATASET POLYDATA"]
    parts += [f"POINTS {len(rows)} float", values(rows[:, :3], ">f4"), "METADATA\nINFORMATION 0\n", *lines]
    parts += [f"POINT_DATA {len(rows)}\nFIELD FieldData 1\nRadius 1 {len(rows)} double", values(rows[:, 3], ">f8")]
    return b"\n".join(part if isinstance(part, bytes) else part.encode() for part in parts)


def slicer(paths=PATHS, axes="LPS"):
    curves = [{"controlPoints": [{"position": point[:3].tolist()} for point in path]} for path in paths]
    return json.dumps({"markups": [{"type": "Curve", "coordinateSystem": axes, **curve} for curve in curves]}).encode()


def simvascular():
    point = '<path_point><pos x="{}" y="{}" z="{}"/></path_point>'
    paths = "".join(f"<path>{''.join(point.format(*row / 10) for row in path)}</path>" for path in PATHS)
    return f'<?xml version="1.0" ?>\n<format version="1.0" />\n{paths}'.encode()


def table(header="branch,x,y,z,radius", separator=",", end="\n", decimal=".", paths=PATHS, named=True, foot=""):
    rows = [
        separator.join([str(number)] * named + [f"{value:.8f}".replace(".", decimal) for value in row])
        for number, path in enumerate(paths)
        for row in path
    ]
    return end.join([*header.replace(",", separator).splitlines(), *rows, foot]).encode()


FILES = {
    "ascii.vtp": vtp("ascii"),
    "inline.vtp": vtp(),
    "inline zlib 64.vtp": vtp("binary", "ZLib", "UInt64"),
    "appended.VTP": vtp("base64"),
    "appended lzma.vtp": vtp("base64", "LZMA"),
    "raw big.vtp": vtp("raw", None, "UInt64", ">"),
    "raw lz4.vtp": vtp("raw", "LZ4"),
    "backwards.vtp": vtp(paths=[path[::-1] for path in PATHS]),
    "ascii.vtk": legacy(),
    "windows.vtk": legacy().replace(b"\n", b"\r\n"),
    "binary.vtk": legacy(binary=True),
    "offsets.vtk": legacy(offsets=True),
    "slicer.vtk": legacy(True, True, "3D Slicer output. SPACE=RAS", RAS),
    "lps.mrk.json": slicer(),
    "ras.mrk.json": b"\xef\xbb\xbf" + slicer(RAS, "RAS"),
    "paths.pth": simvascular(),
    "plain.csv": table(),
    "european.csv": b"\xef\xbb\xbf"
    + table("Coronaires de M. Léger\n\nBranch,X,Y,Z,Radius", ";", "\r\n", ",", foot=";;;;"),
    "mac.tsv": table("# vessel,x,y,z,r", "\t", "\r", foot="Exported today"),
    "units.csv": table("branch,x (cm),y (cm),z (cm),radius (cm)", paths=[path / 10 for path in PATHS]),
    "units row.csv": table("branch,x,y,z,radius\n-,m,m,m,m", paths=[path / 1000 for path in PATHS]),
    "remarks.csv": table(
        "# Units: metres\n# Coordinate system: RAS\nbranch,x,y,z,radius", paths=[path / 1000 for path in RAS]
    ),
    "slicer vmtk.csv": table("branch,RAS_R,RAS_A,RAS_S,Diameter (MIS)", paths=[path * [1, 1, 1, 2] for path in RAS]),
    "radius unit.csv": table("branch,x,y,z,Lumen radius [µm]", paths=[path * [1, 1, 1, 1000] for path in PATHS]),
    "area.csv": table(
        "branch,x,y,z,Cross-section area (mm2)", paths=[np.c_[p[:, :3], np.pi * p[:, 3] ** 2] for p in PATHS]
    ),
    "ras.csv": table("label,r,a,s,radius", paths=RAS, foot="Total,1,2,3,4"),
}


def assert_is_the_tree(found):
    assert [(branch.name, branch.parent) for branch in found.branches] == [(b.name, b.parent) for b in TREE.branches]
    assert found.length_mm == pytest.approx(TREE.length_mm, abs=0.01)
    for branch, wanted in zip(found.branches, TREE.branches, strict=True):
        assert branch.points_mm == pytest.approx(wanted.points_mm, abs=0.01)
        assert branch.radius_mm is None or branch.radius_mm[1:] == pytest.approx(wanted.radius_mm[1:], abs=0.01)


@pytest.fixture
def read(tmp_path):
    def read(name, data, **options):
        (path := tmp_path / f"é {name}").write_bytes(data)
        notes = []
        return read_centrelines(path, report=notes.append, **options), notes

    return read


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_tree(read, name):
    tree, notes = read(name, FILES[name])
    assert_is_the_tree(tree)
    assert (tree.branches[0].radius_mm is None) == name.endswith((".json", ".pth"))
    assert notes == []


def test_a_rotterdam_folder_has_a_file_for_each_vessel(tmp_path):
    for number, path in enumerate(PATHS):
        (folder := tmp_path / f"vessel{number}").mkdir()
        np.savetxt(folder / "reference.txt", np.c_[path, np.full(len(path), 0.3)])
        np.savetxt(folder / "pointS.txt", path[:1, :3])
    assert_is_the_tree(read_centrelines(tmp_path))


def test_a_damaged_table_in_a_folder_is_refused_and_not_left_out(tmp_path):
    for number, path in enumerate(PATHS):
        np.savetxt(tmp_path / f"{number}.csv", path, delimiter=",", header="x,y,z,radius", comments="")
    (tmp_path / "notes.txt").write_text("Columns: x y z radius")
    assert_is_the_tree(read_centrelines(tmp_path))
    damaged = tmp_path / "1.csv"
    damaged.write_text(damaged.read_text().replace("\n", "\n1.5,#REF!,2.5,1\n", 1))
    assert is_centreline_file(damaged)
    with pytest.raises(Refusal, match=r"1\.csv: line 2, column 2"):
        read_centrelines(tmp_path)


def test_only_slicer_curves_are_splined_wherever_they_lie_in_a_folder(tmp_path):
    corners = [[0, 0, 0], [20, 0, -20], [0, 0, -40], [20, 0, -60]]
    (tmp_path / "curves/lad").mkdir(parents=True)
    curve = {"markups": [{"type": "Curve", "controlPoints": [{"position": corner} for corner in corners]}]}
    (tmp_path / "curves/lad/lad.mrk.json").write_text(json.dumps(curve))
    (tmp_path / "table").mkdir()
    np.savetxt(tmp_path / "table/lad.csv", corners, delimiter=",", header="x,y,z", comments="")
    (tmp_path / "table/geometry.json").write_text('{"primary_deg": 10}')
    for folder, file in (("curves", "lad/lad.mrk.json"), ("table", "lad.csv")):
        assert read_centrelines(tmp_path / folder).length_mm == read_centrelines(tmp_path / folder / file).length_mm


def test_paths_listed_one_after_another_are_told_apart(read):
    tree, notes = read("bare.txt", table("", " ", named=False))
    assert_is_the_tree(tree)
    assert notes == []


def test_a_slicer_curve_runs_smoothly_through_sparse_control_points(read):
    path = PATHS[3][np.linspace(0, len(PATHS[3]) - 1, 7).astype(int)]
    tree, notes = read("sparse.mrk.json", slicer([path]))
    assert distance_mm(PATHS[3][:, :3], tree).max() < 0.8
    assert notes == []


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith("sv")])
def test_a_file_that_is_cut_short_is_refused(read, name):
    for share in (0, 0.01, 0.3, 0.6, 0.97):
        with pytest.raises(Refusal, match=name):
            read(name, FILES[name][: int(share * len(FILES[name]))])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y,z\n1.5,2,3\n1.5,n/a,4\n1,2,50", "line 3, column 2: 'n/a' is not a number"),
        ("x,y,z\n#DIV/0!,2,3\n1,2,4\n1,2,50", "line 2, column 1"),
        ("oops,2.5,3\n1.5,2,4\n1,2,50", "line 1, column 1"),
        ("x,y,z\n1,5,2,5,3,5\n1,5,2,5,50,5", "decimal mark"),
        ("1 10.5 2.5 3.5\n2 10.5 2.5 50.5", "an index or x"),
        ("10.5 2.5 3.5 1\n10.5 2.5 50.5 2", "a radius or a branch"),
        ("time_s,ecg_mV,resp\n0,1,2\n1,2,60", "need x, y and z"),
        ("branch,x,y,z\nLAD,0,0,0\nLAD,0,0,50\nLDA,0,0,51", "'LDA' has only one point"),
        ("x,y,z\n0,0,0\n0,0,90000", "more than a patient"),
        ("x,y,z\n1,2,3\n1,2,3", "no length"),
        ("x,y,z\n0,0,0\n0,0,1200", "spans 1200 mm, as no heart does"),
        ("x (mm),y (mm),z (mm)\n0,0,0\n0,0,0.12", "spans 0.12 mm, as no heart does"),
        ("x,y,z,radius\n0,0,0,1500\n0,0,90,900", "usual radius is 1.2e\\+03 mm"),
        ("x,y,z\npx,px,px\n0,0,0\n0,0,90", "unit of length is 'px'"),
        ("# CoordinateSystem = IJK\nx,y,z\n0,0,0\n0,0,90", "coordinate system is IJK"),
        ("# CoordinateSystem = LPS\nr,a,s\n0,0,0\n0,0,90", "agree with its columns"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(Refusal, match=cause):
        read("table.csv", text.encode())


@pytest.mark.parametrize(("units", "scale"), [("cm", 10), ("m", 1000)])
def test_a_suspected_unit_is_named_and_the_option_settles_it(read, units, scale):
    data = vtp(paths=[path / scale for path in PATHS])
    with pytest.raises(Refusal, match=f"--units {units},"):
        read("small.vtp", data)
    assert_is_the_tree(read("small.vtp", data, units=units)[0])


def test_a_tree_that_looks_turned_round_is_reported_and_the_option_settles_it(read):
    assert "--axes ras" in read("unmarked.vtp", vtp(paths=RAS))[1][0]
    tree, notes = read("unmarked.vtp", vtp(paths=RAS), axes="RAS")
    assert_is_the_tree(tree)
    assert notes == []


def test_options_that_repeat_what_a_file_says_change_nothing(read):
    assert_is_the_tree(read("ras.mrk.json", slicer(RAS, "RAS"), axes="ras", units="mm")[0])


def test_clicked_points_keep_the_unit_that_their_file_states(tmp_path):
    (path := tmp_path / "clicks.csv").write_text("x (cm),y (cm),z (cm)\n1,2,3\n1,2,4")
    assert read_points(path)[0].points_mm.tolist() == [[10, 20, 30], [10, 20, 40]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("top", ["branch,x,y,z\nartère,0,0,0\nartère,", "Artère\n0.5,0,0\n"])
def test_a_table_in_another_encoding_is_refused_even_in_a_folder(tmp_path, encoding, top):
    (tmp_path / "good.csv").write_bytes(table())
    (tmp_path / "lad.csv").write_text(f"{top}0,0,90.5", encoding)
    with pytest.raises(Refusal, match=r"lad\.csv: line \d: it is not UTF-8"):
        read_centrelines(tmp_path)


def test_names_in_other_kinds_of_file_are_never_garbled(read):
    named = legacy() + b"\nCELL_DATA 4\nFIELD FieldData 1\nName 1 4 string\nart%E8re\nb\nc\nd\n"
    for name, data in (("a.vtk", named), ("a.mrk.json", slicer().replace(b'"type"', b'"name": "art\xe8re", "type"'))):
        with pytest.raises(Refusal, match="not UTF-8"):
            read(name, data)


def test_lines_that_a_vtk_file_holds_but_does_not_count_are_refused(read):
    with pytest.raises(Refusal, match="declares 3 lines but holds 4"):
        read("a.vtp", vtp().replace(b'NumberOfLines="4"', b'NumberOfLines="3"'))
    with pytest.raises(Refusal, match="its cells account for"):
        read("a.vtk", legacy().replace(b"LINES 4", b"LINES 3"))


def test_a_jump_is_reported_and_is_not_taken_for_vessel(read):
    tree, (note,) = read("failed.vtp", vtp(paths=[*PATHS[:3], np.delete(PATHS[3], slice(60, 142), axis=0)]))
    assert "branch 4 has a straight jump of 40 mm" in note
    rca = tree.branches[3]
    assert distance_mm(rca.points_mm[~rca.inferred], TREE).max() < 0.05
    assert rca.inferred.sum() * 0.5 == pytest.approx(40, abs=1.5)
    assert not any(branch.inferred.any() for branch in tree.branches[:3])


def test_all_that_is_known_of_a_tree_survives_being_written(tmp_path):
    count = len(TREE.branches[0].points_mm)
    marked = replace(TREE.branches[0], name="IVA <é>", inferred=np.arange(count) > 99, calcium=np.linspace(0, 1, count))
    write_centrelines(Tree((marked, *TREE.branches[1:]), "scrypt1:salt:hash"), tmp_path / "patient.vtp")
    found = read_centrelines(tmp_path / "patient.vtp")
    assert (found.patient_hash, [branch.parent for branch in found.branches]) == ("scrypt1:salt:hash", [-1, 0, 0, -1])
    for key in ("name", "points_mm", "radius_mm", "inferred", "calcium"):
        assert np.array_equal(getattr(found.branches[0], key), getattr(marked, key))


def test_a_surface_is_not_a_centreline(tmp_path):
    cells = "POLYGONS 1 5\n4 0 1 3 2\nTRIANGLE_STRIPS 1 5\n4 0 1 2 3"
    text = f"# vtk DataFile Version 3.0\n\nASCII\nDATASET POLYDATA\nPOINTS 4 float\n0 0 0 1 0 0 0 1 0 1 1 0\n{cells}"
    (path := tmp_path / "surface.vtk").write_text(text)
    assert read_polydata(path).triangles().tolist() == [[0, 1, 3], [0, 3, 2], [0, 1, 2], [2, 1, 3]]
    with pytest.raises(Refusal, match="holds no lines"):
        read_centrelines(path)


def test_other_text_in_a_study_is_not_taken_for_centrelines(tmp_path):
    files = {"notes.txt": b"LAD stent, 3 by 18", "geometry.json": b'{"pixel_mm": 0.3}', "tree.csv": table()}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    assert [is_centreline_file(tmp_path / name) for name in files] == [False, False, True]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.json", '{"pixel_mm": [0.3, 0.3], "primary_deg": null}'.encode("utf-16")),
        ("b.json", b'\xef\xbb\xbf{"kind": "run", "geometry": {"pixel_mm": 0.3}}\r\n'),
        ("c.toml", b"\xef\xbb\xbf# room 2\r\npixel_mm = 0.3\r\n"),
    ],
)
def test_a_geometry_file_may_give_one_value(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert read_geometry(tmp_path / name).as_map() == {"pixel_mm": [0.3, 0.3]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"primary": 3}', "primary is not a geometry key"),
        ('{"primary_deg": 3, "primary_deg": 4}', "given twice"),
        ('{"source_detector_mm": 1.05}', "source_detector_mm"),
        ('{"primary_deg": 3,}', "not valid JSON at line 1"),
        ("[1]", "one map"),
    ],
)
def test_a_bad_geometry_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "room.json").write_text(text)
    with pytest.raises(Refusal, match=rf"room\.json: .*{cause}"):
        read_geometry(tmp_path / "room.json")


def test_output_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "results.jsonl").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
