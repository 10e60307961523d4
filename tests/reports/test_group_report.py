import re
from xml.etree import ElementTree

import numpy as np
import pytest
from browser import opened
from studies import SmallStudy

from bids_mrgan.simulate.cohort import simulate_cohort

ODD_SITE = "</script><img src=x onerror=alert(1)> $\\frac$"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    table = simulate_cohort(44)
    table["task"] = np.where(table.index % 5, "rest", "movie")
    study = SmallStudy.of(tmp_path_factory.mktemp("report"), table)
    motion = np.random.default_rng(0).uniform(0.05, 0.52, len(table))
    study.change_table(lambda table: table.replace("Birch", ODD_SITE).assign(mean_fd=motion))
    study.group("--state-column", "state", "--max-mean-fd", 0.5, "--adjust-motion")
    return study


def test_the_page_opens_offline_and_its_controls_work(study):
    scans = study.table("scans").set_index("scan")
    used = scans[scans.status == "done"]
    with opened(study.out / "group.html") as page:
        counts = [len(used), used.participant_id.nunique(), 4, len(scans) - len(used), 0]
        assert re.findall(r"\d+", page.inner_text("#counts")) == list(map(str, counts))
        assert ODD_SITE in page.text_content("#legend") and page.locator("img[src=x]").count() == 0

        page.select_option("[name=first]", "DefaultA")
        page.select_option("[name=second]", "SomMotA")
        means = study.table("networks").query("network_pair == 'SomMotA-DefaultA'").set_index(["method", "scan"]).mean_z
        for method, panel in zip(("raw", "combat"), page.locator("#explorer svg svg").all(), strict=True):
            shown = {text.split()[0]: float(text.split()[-1]) for text in panel.locator("title").all_text_contents()}
            assert shown == pytest.approx(means[method][used.index[used.task == "rest"]].to_dict(), abs=1e-3)
        drawn = np.array(re.split("[ ,]", panel.locator(".curve").last.get_attribute("points")), float).reshape(-1, 2)
        curve = study.table("trajectories").query(
            "method == 'combat' and site == 'all' and task == 'rest' and network_pair == 'SomMotA-DefaultA'"
        )
        assert np.corrcoef(drawn.T, [np.log(curve.age + 0.75), curve.fit])[[0, 1], [2, 3]] == pytest.approx(
            [1, -1], abs=1e-3
        )

        page.select_option("[name=view]", label="by sex")
        assert panel.locator(".curve").count() == 2 and page.text_content("#legend").replace("●", " ").split() == [
            "F",
            "M",
        ]
        page.select_option("[name=view]", label="only Alder")
        page.select_option("[name=task]", "movie")
        assert panel.locator("circle").count() == len(used.query("site == 'Alder' and task == 'movie'"))
        page.uncheck("[name=dots]")
        assert page.locator("circle").count() == 0

        page.check("[name=dots]")
        with page.expect_download() as saving:
            page.click("#controls [name=save]")
        assert saving.value.suggested_filename == "trajectories_task-movie_DefaultA-SomMotA_site-Alder.svg"
        saved = "".join(ElementTree.parse(saving.value.path()).getroot().itertext())
        assert "DefaultA to SomMotA" in saved and "Alder" in saved
        # Neither a label, nor an order that follows the labels.
        dots = ElementTree.parse(saving.value.path()).getroot().find("{*}svg").findall("{*}circle")
        heights = [float(dot.get("cy")) for dot in dots]
        assert len(dots) > 5 and heights == sorted(heights, reverse=True)
        assert "sub-" not in saving.value.path().read_text() and "sub-" in page.inner_html("#explorer")

        for _ in range(2):
            page.click("#scan-table th:has-text('Age')")
        assert page.inner_text("#scan-table tbody a") == scans.age.idxmax()
        assert "ComBat" in (study.out / page.get_attribute("#scan-table a", "href").split("#")[0]).read_text()


def test_the_methods_paragraph_follows_the_settings(study):
    page = (study.out / "group.html").read_text()
    text = re.search('id="methods-text">(.*?)</p>', page, re.DOTALL)[1]
    for words in (
        "displacement over 0.5 mm",
        "under 120 s",
        "pooled sites, with",
        "age, state, task and sex",
        "adjusted for mean",
    ):
        assert words in text
    assert "Johnson WE" in page and "Xia W," not in page and "Schaefer A," not in page


def test_main_figures_are_saved_as_svg_with_text_as_text(study):
    figures = {
        path.stem: "".join(ElementTree.parse(path).getroot().itertext())
        for path in (study.out / "group" / "figures").glob("*.svg")
    }
    assert {"ages_by_site", "qcfc_of_raw_edges", "site_effect_on_cortex", "trajectories_task-movie"} <= set(figures)
    assert all(
        name in figures["trajectories_task-rest"] for name in ("VisCent", "SomMotA", "DorsAttnA", "months", ODD_SITE)
    )


def test_one_tiny_site_with_no_networks_still_gets_a_whole_brain_trajectory(study, tmp_path):
    single = study.copy(tmp_path / "single")
    labels = single.out / "atlas-Phantom_dseg.tsv"
    labels.write_text("\n".join("\t".join(line.split("\t")[:2]) for line in labels.read_text().splitlines()))
    single.run("group", "--task-id", "rest", "--participant-label", *(f"{n:03d}" for n in range(1, 9)))
    assert set(single.table("trajectories").network_pair) == {"WholeBrain"}
    with opened(single.out / "group.html") as page:
        assert "nothing to harmonize" in page.inner_text("main") and page.locator("#explorer .curve").count() >= 1
