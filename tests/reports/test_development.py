"""The group report's part on development, and the subject report's chart, in a browser."""

from xml.etree import ElementTree

import numpy as np
import pytest
from browser import opened
from studies import SmallStudy, read_tsv

from bids_mrgan.simulate.cohort import simulate_cohort


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Nine sites, which is more than colours tell apart, and a network of one parcel."""
    table = simulate_cohort(45).sample(frac=1, random_state=0).drop_duplicates("participant_id").sort_index()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bids_mrgan.reports.subject.page.write_subject_report", lambda *_: None)
        study = SmallStudy.of(tmp_path_factory.mktemp("development"), table)
    study.change_table(lambda table: table.assign(site=[f"Site{row % 9}" for row in range(len(table))]))
    parcels = read_tsv(labels := study.out / "atlas-Phantom_dseg.tsv")
    parcels.assign(network=["Lone", *parcels.network[1:]]).to_csv(labels, sep="\t", index=False)
    study.group("--method", "none")
    return study


def saved(page):
    with page.expect_download() as saving:
        page.click("#controls [name=save]")
    return saving.value.suggested_filename, " ".join(ElementTree.parse(saving.value.path()).getroot().itertext())


def test_after_back_the_picture_and_its_file_are_those_of_the_menus(study):
    with opened(report := study.out / "group.html") as page:
        page.select_option("[name=first]", "DefaultA")
        page.select_option("[name=second]", "SomMotA")
        page.select_option("[name=view]", label="by sex")
        before = page.inner_html("#explorer")
        page.goto(f"{report.as_uri()}?elsewhere")
        page.go_back()
        assert page.input_value("[name=first]") == "DefaultA"
        page.wait_for_selector("#explorer svg[aria-label^='DefaultA to SomMotA']", timeout=10_000)
        assert page.inner_html("#explorer") == before
        name, words = saved(page)
        assert name == "trajectories_task-rest_DefaultA-SomMotA_by-sex.svg"
        assert all(text in words for text in ("DefaultA to SomMotA", "sex:", "pointwise 95% confidence"))


def test_the_explorer_is_legible_and_explains_what_it_cannot_draw(study):
    with opened(study.out / "group.html") as page:
        looks = "all => all.map(one => one.firstChild.getAttribute('stroke-dasharray') + one.childNodes[1].getAttribute('points'))"  # noqa: E501
        assert len(set(page.locator("#legend > g").evaluate_all(looks)[:9])) == 9

        page.set_viewport_size({"width": 640, "height": 768})
        page.wait_for_function("() => document.querySelector('#explorer svg').viewBox.baseVal.width < 640")
        heights = page.locator("#explorer text").evaluate_all(
            "all => all.map(one => one.getBoundingClientRect().height)"
        )
        assert min(heights) >= 12

        page.select_option("[name=view]", "rate")
        drawn = page.locator("#explorer .curve").first.get_attribute("points").replace(",", " ").split()
        network = page.input_value("[name=first]")
        curve = study.table("trajectories").query(
            f"method == 'raw' and site == 'all' and network_pair == '{network}-{network}'"
        )
        assert np.corrcoef(np.array(drawn[1::2], float), curve.rate)[0, 1] < -0.999
        assert saved(page)[0].startswith("rates_of_change_")

        page.select_option("[name=view]", "chart")
        assert page.locator("#explorer .curve").count() == 2 * 5 and "sex F" in page.text_content("#explorer")

        for menu in ("first", "second"):
            page.select_option(f"[name={menu}]", "Lone")
        assert "Lone has only one parcel" in page.inner_text("#explorer") and page.is_disabled("#controls [name=save]")


def test_saved_figures_name_their_sites_and_say_what_their_bands_are(study):
    def words(name):
        return " ".join(
            ElementTree.parse(study.out / "group" / "figures" / f"{name}_task-rest.svg").getroot().itertext()
        )

    assert all(f"Site{number}" in words("trajectories_by_site") for number in range(9))
    assert all("95% confidence" in words(name) for name in ("trajectories", "trajectories_by_site", "rates_of_change"))
    assert all(text in words("centiles") for text in ("Segregation", "sex M", "97.5"))


def test_a_subject_report_draws_the_visit_and_gives_its_centile(study):
    row = study.table("overall").query("method == 'raw' and measure == 'strength' and 6 < centile < 94").iloc[0]
    with opened(study.out / f"{row.scan.partition('_')[0]}.html") as page:
        assert page.locator("#growth-chart img").count() == 4
        cells = page.locator("#growth-chart tr:has-text('Overall strength') td").all_inner_texts()
        assert cells[2].startswith(f"{row.centile:.0f} (") and cells[3].startswith(f"{row.z:.2f} (")
