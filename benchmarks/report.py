"""The comparison's results as Markdown tables and a chart."""

import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from augfeed_server.system.resources import usable_cpus
from benchmarks.contenders import BATCH_SIZES
from benchmarks.short import IS_SHORT
from benchmarks.starts import Starts
from benchmarks.timing import Result
from benchmarks.workload import ENTRIES, Workload

Results = Mapping[str, Result]
PAGE = Path(__file__).parents[1] / "docs/performance.md"

_LESS_THAN_SSD = "one random window instead of the seven samplers, no centre rule for boxes"
# For each workload: the contender, its title, and where its recipe does less than the original.
_GROUPS = {
    "SSD300 from JPEG": (
        ("augfeed jpeg", "augfeed", ""),
        ("albumentations jpeg", "Albumentations", _LESS_THAN_SSD),
        ("bilinear jpeg", "Albumentations, bilinear", "that, and one interpolation of the five"),
        (
            "dali",
            "DALI on the CPU",
            "no zoom-out, one interpolation, colour as one matrix; decodes only the window",
        ),
        ("torchvision", "torchvision v2, DataLoader", "one interpolation"),
        ("decoding", "Decoding alone", "no augmentation; by OpenCV"),
    ),
    "SSD300 cached": (
        ("augfeed cached", "augfeed", ""),
        ("albumentations cached", "Albumentations", "as above"),
        ("bilinear cached", "Albumentations, bilinear", "as above"),
    ),
    "DispNet cached": (("augfeed dispnet", "augfeed", ""), ("numpy dispnet", "NumPy and OpenCV", "")),
}
_LIBRARIES = (
    "numpy",
    "numba",
    "opencv-python-headless",
    "albumentations",
    "torchvision",
    "nvidia-dali",
    "cupy",
)


def machine(gpu: str | None = None) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    parts = model[1] if model else platform.machine(), f"{usable_cpus()} CPUs", gpu
    return f"{', '.join(filter(None, parts))}; Python {platform.python_version()}"


def measured_on(data: str) -> str:
    """The lines above a table."""
    return f"- Machine: {machine()}.\n- Data: {data}."


def versions() -> str:
    found = {each.name: each.version for each in metadata.distributions()}
    return ", ".join(f"{name} {found[name]}" for name in sorted(found) if name.startswith(_LIBRARIES))


def setting(photos: Workload, pairs: Workload, results: Results) -> str:
    sizes, rounds = BATCH_SIZES, len(next(iter(results.values())).turns)
    return (
        f"- Machine: {machine()}, {versions()}.\n"
        f"- Data: {ENTRIES:,} entries from {photos.title}, in batches of {sizes['detection']}, "
        f"and from {pairs.title}, in batches of {sizes['stereo']}.\n"
        f"- Each rate is the median of {rounds} rounds."
    )


def cpu_tables(results: Results, starts: Mapping[str, Starts]) -> str:
    rows = []
    for workload, group in _GROUPS.items():
        ours = results[group[0][0]]
        for name, title, less in group:
            if (result := results.get(name)) is None:
                rows.append((workload, title, "not run: not installed", "", "", less))
                continue
            spread = f"{min(result.cpu_rates):,.0f} to {max(result.cpu_rates):,.0f}"
            ratio = "" if result is ours else f"{ours.per_cpu_second / result.per_cpu_second:.2f}x"
            rows.append((workload, title, f"{result.per_cpu_second:,.0f}", spread, ratio, less))
    header = (
        "Workload",
        "Loader",
        "Samples per CPU-second",
        "Range",
        "augfeed against it",
        "What it leaves out",
    )
    return "\n\n".join((table(header, rows), _feeder_table(results), _limits_table(results, starts)))


def _feeder_table(results: Results) -> str:
    titles = {
        "augfeed jpeg": "SSD300 from JPEG, float32, shared memory",
        "augfeed cached": "SSD300 cached, float32, shared memory",
        "augfeed grpc": "SSD300 cached, uint8, gRPC on loopback",
        "augfeed dispnet": "DispNet cached, float32, shared memory",
    }
    rows = []
    for name, title in titles.items():
        result = results[name]
        feeder = sum(turn.helper_seconds for turn in result.turns) / result.samples
        trainer = sum(turn.own_seconds for turn in result.turns) / result.samples
        memory = (f"{result.report[key] / 1e6:,.0f} MB" for key in ("budget", "resident"))
        rows.append(
            (title, f"{result.per_second:,.0f}", f"{1e3 * feeder:.2f}", f"{1e3 * trainer:.2f}", *memory)
        )
    costs = "Feeder, CPU ms a sample", "Trainer, CPU ms a sample"
    return table(("augfeed, one job", "Samples a second", *costs, "Cache + queue", "Peak resident"), rows)


def _limits_table(results: Results, starts: Mapping[str, Starts]) -> str:
    reports = [result.report for result in results.values() if result.report]
    excess = max(report["resident"] - report["budget"] for report in reports)
    warm, first = (
        ", ".join(f"{recipe} {getattr(times, kind):.1f} s" for recipe, times in starts.items())
        for kind in ("warm", "first")
    )
    rows = [
        ("First batch after a warm start", warm),
        ("First batch after the very first start, which compiles and indexes", first),
        ("Most resident memory beyond cache + queue", f"{excess / 1e6:,.0f} MB"),
        (f"SSD300 from JPEG, uint8, {usable_cpus()} workers against one", _scaling(results)),
    ]
    return table(("Measure", "Result"), rows)


def _scaling(results: Results) -> str:
    many, one = results["all workers"].per_second, results["one worker"].per_second
    return f"{many / one:.2f}x ({many:,.0f}/s against {one:,.0f}/s)"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def rewrite(page: Path, sections: Mapping[str, str]) -> None:
    """Replaces what stands between <!-- NAME figures --> and <!-- end -->."""
    text = page.read_text()
    for name, section in sections.items():
        before, marker, rest = text.partition(f"<!-- {name} figures -->\n")
        _, end, after = rest.partition("<!-- end -->")
        if not end:
            raise SystemExit(f"error: {page} lacks <!-- {name} figures --> and its <!-- end -->")
        text = f"{before}{marker}\n{section}\n\n{end}{after}"
    if not IS_SHORT:
        page.write_text(text)


def draw_chart(results: Results, path: Path) -> None:
    """One group of bars for each workload, on a scale of its own."""
    line, left, longest = 44, 380, 820
    lines = sum(len(group) + 1.6 for group in _GROUPS.values())
    picture = Image.new("RGB", (left + longest + 140, round((lines + 0.4) * line)), "white")
    draw, font, y = ImageDraw.Draw(picture), ImageFont.load_default(24), line
    for workload, group in _GROUPS.items():
        draw.text((24, y), f"{workload}: samples per CPU-second", "black", ImageFont.load_default(28), "lm")
        rates = [results[name].per_cpu_second if name in results else 0 for name, _, _ in group]
        for (name, title, _), rate in zip(group, rates, strict=True):
            y, right = y + line, left + longest * rate / max(rates)
            colour = "#1f6feb" if title == "augfeed" else "#dde1e6" if name == "decoding" else "#8c959f"
            draw.rectangle((left, y - 15, right, y + 15), colour)
            draw.text((left - 14, y), title, "#24292f", font, "rm")
            draw.text((right + 12, y), f"{rate:,.0f}" if rate else "not run", "#24292f", font, "lm")
        y += round(1.6 * line)
    if not IS_SHORT:
        path.parent.mkdir(exist_ok=True)
        picture.quantize(64).save(path, optimize=True)
