"""The job figures as a bar chart, legible on a light page and a dark one."""

from pathlib import Path

_LABELS = {
    "gridnode": "gridnode",
    "loop": "plain loop",
    "pool": "multiprocessing",
    "spark": "PySpark",
    "dask": "Dask",
    "ray": "Ray",
}
_ROW, _LEFT, _BAR = 20, 140, 400


def draw(seconds, path):
    longest = max(row[job] for row in seconds.values() for job in ("count", "index"))
    shapes, y = [], 0
    for job in ("count", "index"):
        y += _ROW + 8
        shapes.append(
            f'<text x="8" y="{y}" font-weight="bold">{job}: seconds, less is better</text>'
        )
        bars = {_LABELS[name]: row[job] for name, row in seconds.items()}
        if job == "count":
            bars["gridnode with Sum"] = seconds["gridnode"]["count with Sum"]
        for label, value in sorted(bars.items(), key=lambda bar: bar[1]):
            y += _ROW
            width = round(_BAR * value / longest)
            colour = "#1f77d0" if label.startswith("gridnode") else "#a9b0b8"
            shapes += [
                f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{label}</text>',
                f'<rect x="{_LEFT}" y="{y - 12}" width="{width}" height="15" fill="{colour}"/>',
                f'<text x="{_LEFT + width + 6}" y="{y}">{value:.2f}</text>',
            ]
    size = f'width="{_LEFT + _BAR + 50}" height="{y + 14}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    Path(path).write_text("\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"]))
