"""Draws docs/speed.png from the table of results in docs/performance.md."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
table = (DOCS / "performance.md").read_text().split("| Job |")[1].split("\n\n")[0]
rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
names, ratios = [row[0] for row in rows], [float(row[3]) for row in rows]
on_executors = {at: float(row[6]) for at, row in enumerate(rows) if len(row) > 6}

figure = Figure(figsize=(8.5, 0.2 * len(rows) + 0.9), layout="constrained")
ax = figure.subplots()
colours = ["C0" if ratio >= 1 else "C3" for ratio in ratios]
bars = ax.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
ax.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=3, fontsize=9)
ax.plot([*on_executors.values()], [*on_executors], "kD", markersize=3, label="Separate executors")
ax.legend(loc="lower right")
ax.axvline(1, color="0.3", linewidth=0.8)
ax.set(xscale="log", xlim=(min(ratios) / 1.6, max(ratios) * 2), ylim=(len(rows) - 0.4, -0.6))
ax.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
ax.minorticks_off()
ax.set_xlabel("The rival's time over ours (above 1, we are faster)")
figure.savefig(DOCS / "speed.png", dpi=90)
