"""The studies' figures, as a person reads them."""

from __future__ import annotations

from typing import Any

from owca_plugin.cli.terminal import cell, say, say_table

Figures = dict[str, Any]

_TABLE_2 = {
    "faces (in / out)": ("faces_in", "faces_out"),
    "people covered (in / out)": ("people_in", "people_out"),
    "distances (Eq. 5 / asked)": ("bound", "asked"),
    "seconds a call": ("seconds_a_call",),
    "special faces (in / out)": ("special_in", "special_out"),
    "special hit ratio, % (Eq. 6)": ("special_hit_ratio",),
    "misclassified": ("misclassified",),
}
_MOST_IDS = 10
_TABLE_1 = ("N", "P", "K(S)", "E_AB", "E_O", "ρ, %", "adjusted Rand")


def evaluation(scores: Figures) -> None:
    if scores["kind"] == "select":
        say_table(["OWCA, Table 2", ""], _table_2([scores]))
        say("")
    say_table(_TABLE_1, [_table_1(scores)], words=0)
    say("")
    bcubed = [f"{scores[f'bcubed_{name}']:.3f}" for name in ("precision", "recall", "f")]
    headings = ["BCubed precision", "recall", "F", "groups that mix people", "people split"]
    say_table(headings, [[*bcubed, scores["mixed_groups"], scores["split_people"]]], words=0)
    # A selection splits people on purpose, so only a grouping is blamed for that.
    for name in ["with_strangers", *(["split_off"] if scores["kind"] == "group" else [])]:
        if ids := scores[name]:
            more = f" and {len(ids) - _MOST_IDS:,} more (see --json)" if ids[_MOST_IDS:] else ""
            say(f"{name.replace('_', ' ').capitalize()}: {', '.join(ids[:_MOST_IDS])}{more}")


def table_4(found: Figures) -> None:
    columns = [found["published"], *found["runs"]]
    headings = ["OWCA, Table 4", "published (Face++)", *(run["strategy"] for run in found["runs"])]
    say_table(headings, [["threshold", *(c["threshold"] for c in columns)], *_table_2(columns)])
    derived = (
        ", at the mean distance within the first five people" if found["derived_threshold"] else ""
    )
    say("", f"Ours were measured with {found['provider']}{derived}.")


def sweep(found: Figures) -> None:
    names = ("strategy", "block_size", "threshold", "asked", "bound", "faces_out", "misclassified")
    headings = ["strategy", "B", "threshold", "asked", "Eq. 5", "kept", "misclassified"]
    say_table(headings, ([_sweep_cell(run, name) for name in names] for run in found["runs"]))
    if problems := dict.fromkeys(run["problem"] for run in found["runs"] if "problem" in run):
        say("", *(f"Out of range: {problem}" for problem in problems))


def _sweep_cell(run: Figures, name: str) -> object:
    return "out of range" if name == "asked" and "problem" in run else run[name]


def vq_table_1(found: Figures) -> None:
    rows = [
        [f"published, experiment {row['method']}", *_table_1(row)] for row in found["published"]
    ]
    rows += [[run["method"], *_table_1(run)] for run in found["runs"] if "problem" not in run]
    say_table(["VQ-faces, Table 1", *_TABLE_1], rows)
    say("", *(f"{run['method']}: {run['problem']}" for run in found["runs"] if "problem" in run))
    for run in found["runs"]:
        if run.get("sigma"):
            say(f"{run['method']}: R = {run['radius']:.3g}, σ = {run['sigma']:.3g}")
    say(f"The published rows are on the paper's own videos. Embeddings: {found['provider']}.")


def points(found: Figures) -> None:
    rows = ([panel["title"], panel["kept"], panel["distance_sum"]] for panel in found["panels"])
    say_table(["23 points", "kept", "sum of distances (Eq. 3)"], rows)


def calibration(found: Figures) -> None:
    same, different, counts = found["same"], found["different"], found["counts"]
    say(f"{counts['faces']:,} faces of {counts['people']:,} people, by {found['provider']}")
    columns = zip(found["bin_edges"], _bars(same), _bars(different), strict=False)
    rows = [[f"{edge:.3f}", *bars] for edge, *bars in columns]
    say_table(["from", "same person", "different people"], rows, words=3)
    if same["pairs"]:
        say(
            "",
            f"The paper's threshold: {found['paper_threshold']:.3f}",
            f"  the mean of {same['pairs']:,} same-person pairs",
        )
    if different["pairs"]:
        within = found["same_within_safe"]
        say(
            f"The largest safe threshold: {found['safe_threshold']:.3f}",
            f"  the closest of {different['pairs']:,} stranger pairs is {different['min']:.3f}: "
            + " and ".join(found["closest_strangers"]),
            f"  under 1 pair of strangers in {1 / found['false_match_bound']:,.0f} is within it, "
            "with 95% confidence; more pairs would say more",
            *([] if within is None else [f"  {within:.0%} of same-person pairs are within it"]),
        )
        if same["pairs"] and found["paper_threshold"] > found["safe_threshold"]:
            say("The paper's threshold is not safe here. Check that no person has two folders.")
    if wrong := found["wrong_labels"]:
        say("", "These labels seem wrong, so the figures leave their faces out. Check them:")
        for each in wrong[:_MOST_IDS]:
            say(f"  {each['id']} is labelled {each['label']}, and looks like {each['likely']}")
        if wrong[_MOST_IDS:]:
            say(f"  and {len(wrong) - _MOST_IDS:,} more (see --json)")


def _bars(distribution: Figures) -> list[str]:
    tallest = max(distribution["histogram"]) or 1
    return [
        f"{'#' * round(24 * n / tallest)} {n}".strip() if n else ""
        for n in distribution["histogram"]
    ]


def _table_2(columns: list[Figures]) -> list[list[str]]:
    return [
        [criterion, *(" / ".join(cell(column[name]) for name in names) for column in columns)]
        for criterion, names in _TABLE_2.items()
    ]


def _table_1(scores: Figures) -> list[object]:
    rand = scores.get("adjusted_rand_index")
    groups, errors = f"{scores['K']}({scores['S']})", (scores["E_AB"], scores["E_O"])
    return [
        scores["N"],
        scores["P"],
        groups,
        *errors,
        f"{scores['rho']:.1f}",
        rand and f"{rand:.3f}",
    ]
