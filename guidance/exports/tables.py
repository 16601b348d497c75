"""Results as CSV for pandas or a spreadsheet. What is unknown is left empty."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from guidance.exports.result import Result, Write

OVERLAY_COLUMNS = (
    *("run", "frame", "time_s", "live", "state", "reliability", "hidden_reliability"),
    *("cardiac_phase", "heart_rate_bpm", "respiration_mm", "reason"),
)
WIRE_COLUMNS = ("along_mm", "along95_mm", "off_mm", "target_mm")
POINT_COLUMNS = ("run", "frame", "view", "branch", "name", "point", "column_px", "row_px", "error95_mm", "seen")


@contextmanager
def frames_writer(path: Path) -> Iterator[Write]:
    """A row for each instant."""
    rows: list[dict[str, Any]] = []

    def write(result: Result) -> None:
        geometry = result.views[0].geometry
        rows.append(
            {name: result.overlay.get(name) for name in OVERLAY_COLUMNS}
            | {"primary_deg": geometry.primary_deg, "secondary_deg": geometry.secondary_deg}
            | {"solve_ms": round(result.solve_ms, 3)}
            | _wire(result)
            | {_inert(name): value for name, value in result.series.items()}
        )

    yield write
    columns = dict.fromkeys(name for row in rows for name in row)
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(columns)
        table.writerows([_inert(row.get(name)) for name in columns] for row in rows)


@contextmanager
def points_writer(path: Path) -> Iterator[Write]:
    """A row for each point drawn."""
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(POINT_COLUMNS)

        def write(result: Result) -> None:
            overlay, anatomy = result.overlay, result.anatomy
            for view, drawn in enumerate(overlay["views"]):
                for branch in drawn["branches"]:
                    name = anatomy["branches"][branch["branch"]]["name"] if anatomy else ""
                    common = overlay["run"], overlay["frame"], view, branch["branch"], _inert(name)
                    values = (*branch["points_px"].T, branch["error95_mm"])
                    columns = [*(value.astype(float).round(3).tolist() for value in values), branch["seen"].tolist()]
                    table.writerows((*common, point, *row) for point, row in enumerate(zip(*columns, strict=True)))

        yield write


def _wire(result: Result) -> dict[str, Any]:
    """The first one's figures. A study without a wire has no such columns."""
    wire = next((each for each in result.overlay.get("devices", []) if each["kind"] == "wire"), None)
    if not (wire and result.anatomy):
        return {}
    name = None if wire["branch"] is None else result.anatomy["branches"][wire["branch"]]["name"]
    figures = {"branch": name, "outside": bool(wire["outside"])} | {key: wire.get(key) for key in WIRE_COLUMNS}
    return {f"wire_{key}": value for key, value in figures.items()}


def _inert(value: Any) -> Any:
    """Spreadsheets run text that begins like a formula, and names come from users' files."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
