"""The reports as a researcher reads them: the first screen, a review of the worst scans, and paper."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from browser import opened
from studies import SmallStudy, read_tsv

from bids_mrgan.simulate.cohort import simulate_cohort

OPTIONS = ("--max-mean-fd", 0.8, "--covariates", "sex", "diagnosis")
LISTED = "sub-003_ses-1_task-rest"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Simulated children, of whom the patients move more. One scan is listed in an exclusion file."""
    table = simulate_cohort(40)
    study = SmallStudy.of(tmp_path_factory.mktemp("reading"), table)
    is_patient = table.participant_id.str[-3:].astype(int) % 3 == 1
    motion = np.random.default_rng(0).uniform(0.05, np.where(is_patient, 1.2, 0.4)).round(4)
    diagnosis = np.where(is_patient, "patient", "control")
    study.change_table(lambda table: table.assign(mean_fd=motion, diagnosis=diagnosis))
    (study.folder / "mine.txt").write_text(f"{LISTED}  # ghosting: severe\n")
    study.log = study.group(*OPTIONS, "--exclude", study.folder / "mine.txt")
    return study


@pytest.fixture(scope="module")
def scans(study):
    return study.table("scans").set_index("scan")


def column(page, number):
    return page.locator(f"#scan-table td:nth-child({number})").all_inner_texts()


def test_the_first_screen_has_a_verdict_and_each_warning_has_advice_and_evidence(study, scans):
    measured = study.table("harmonization").set_index(["method", "measure"]).value
    with opened(study.out / "group.html") as page:
        assert page.inner_text("h1").startswith("Harmonization worked")
        assert all(f"{measured[name, 'site_effect']:z.1%}" in page.inner_text("#verdict") for name in ("raw", "combat"))
        assert page.locator(".concern").first.bounding_box()["y"] < page.viewport_size["height"] - 50

        for concern in page.locator(".concern").all():
            assert concern.locator("b").inner_text().endswith(".")
            assert page.locator(concern.locator("a").get_attribute("href")).count() == 1
            assert concern.inner_text().removesuffix(" Evidence") in study.log.replace("`", "")
        judged = scans.assign(lost=scans.status != "done").groupby("diagnosis").lost.agg(["sum", "size"])
        counts = ", ".join(f"{lost} of {size} scans in {level}" for level, lost, size in judged.itertuples())
        assert f"Exclusion differs by diagnosis: {counts}." in page.inner_text("main")
        assert "Motion differs by diagnosis" in study.log and "differs by sex" not in study.log

        page.click(".concern:has-text('to check') a")
        done = scans[scans.status == "done"]
        assert set(column(page, 2)) == set(done.index[(done.mean_fd > 0.5) | done.outlier.notna()]) != set()
        page.click("#reasons a:has-text('exclusion list')")
        assert column(page, 2) == [LISTED]

        page.click("#gaps th:has-text('Raw')")
        gaps = study.table("site_gaps").query("method == 'raw'").sort_values("gap")
        assert page.locator("#gaps td:first-child").all_inner_texts() == gaps.site.tolist()


def test_table_one_and_the_methods_agree_with_the_scans(study, scans):
    table = read_tsv(study.out / "group" / "table1.tsv").set_index(["column", "level"])
    done = scans[scans.status == "done"]
    for name in ("site", "diagnosis"):
        for level, own in done.groupby(name):
            row, months = table.loc[name, level], 12 * own.age
            assert (row.done, row.excluded) == (len(own), (scans[name] == level).sum() - len(own))
            assert row["sex=F"] == own.participant_id[own.sex == "F"].nunique()
            expected = [months.mean(), months.std(), own.mean_fd.median()]
            assert row[["age_mean", "age_sd", "mean_fd_median"]].tolist() == pytest.approx(expected, abs=1e-3)
    page = (study.out / "group.html").read_text()
    assert f"<td>{months.mean():.1f} ({months.std():.1f})</td>" in page
    text = re.search('id="methods-text">(.*?)</p>', page, re.DOTALL)[1]
    moved = f"displacement over 0.8 mm (n = {(scans.mean_fd.drop(LISTED) > 0.8).sum()})"
    assert all(
        rule in text for rule in (moved, "exclusion list (n = 1)", "under 120 s of usable data excluded no others")
    )
    assert page.count("removed a shift and a scale") == 1


def test_the_worst_scans_can_be_reviewed_and_their_file_excludes_them(study, scans, tmp_path, monkeypatch):
    done = scans[scans.status == "done"]
    worst = done.mean_fd.nlargest(3).index.tolist()
    with opened(study.out / "group.html") as page:
        page.select_option("#scan-controls [name=show]", "done")
        page.click("#scan-table th:has-text('Mean FD')")
        page.click("#scans-next")
        assert column(page, 2) == done.mean_fd.nlargest(50).index[25:].tolist()
        page.click("#scans-previous")
        assert column(page, 2)[:3] == worst
        for scan, go_back in ((worst[0], page.go_back), (worst[1], lambda: page.click(":target ~ p a"))):
            (link := page.locator(f"#scan-table a:text-is('{scan}')")).scroll_into_view_if_needed()
            place = link.bounding_box()["y"]
            link.click()
            section, site = page.locator(":target + .verdict"), done[done.site == done.site[scan]]
            assert f"to check: high motion (mean FD {done.mean_fd[scan]:.2f} mm)" in section.inner_text()
            assert 0 < section.bounding_box()["y"] < page.viewport_size["height"] / 2
            assert page.inner_text(":target ~ p .entry") == scan
            assert f"{done.site[scan]}site" in page.text_content(":target ~ .cards")
            assert page.locator(":target ~ .scroll td").all_inner_texts()[2:4] == [
                f"{site.mean_fd.median():.2f}",
                f"higher than {(site.mean_fd < done.mean_fd[scan]).sum()} of the {len(site) - 1} others",
            ]
            go_back()
            page.wait_for_selector(f".opened:has-text('{scan}')")
            assert column(page, 2)[:3] == worst and link.bounding_box()["y"] == pytest.approx(place, abs=2)
            page.check(".opened input")
        with page.expect_download() as saving:
            page.click("#scan-controls [name=save]")
        saving.value.save_as(tmp_path / "exclude.txt")

    monkeypatch.setattr("bids_mrgan.reports.group.page._figures", lambda *_: ())  # most of a small run
    again = study.copy(tmp_path / "again")
    assert f"Using {len(done) - 2} of" in again.group(*OPTIONS, "--exclude", tmp_path / "exclude.txt")
    reasons = again.table("scans").set_index("scan").reason
    assert reasons[LISTED] == "It is listed in exclude.txt: ghosting: severe."
    assert reasons[worst[0]].startswith("It is listed in exclude.txt: high motion")
    page = (again.out / f"{scans.participant_id[worst[0]]}.html").read_text()
    assert f"Excluded by the group level.</strong> {reasons[worst[0]]}" in page


def test_no_scan_page_outlives_the_group_result_that_it_shows(study, scans, tmp_path):
    own = study.copy(tmp_path / "own")
    assert all("Back to the group report" in path.read_text() for path in own.out.glob("sub-*.html"))
    assert "set aside" in own.participant("--min-time", 200, "--participant-label", "015")
    pages = [path.read_text() for path in own.out.glob("sub-*.html")]
    assert len(pages) == scans.participant_id.nunique()
    assert not any("group.html" in page or "by the group level" in page for page in pages)


def test_on_paper_nothing_is_cut_off_or_closed(study, scans, tmp_path):
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not on PATH")
    with opened(study.out / "group.html") as page:
        folded = page.text_content("details:not([open]) .note")
        captions = page.locator("figure:has(img) figcaption strong").all_inner_texts()
        page.pdf(path=tmp_path / "group.pdf", format="A4")
        assert page.locator("details:not([open])").count() and len(column(page, 2)) == 25
    printed = subprocess.run(["pdftotext", "-raw", tmp_path / "group.pdf", "-"], capture_output=True, text=True).stdout
    text = "".join(printed.split())

    def has(words):
        return text.count("".join(words.split()))

    assert has(folded) and all(map(has, captions))
    lost = scans[scans.status != "done"]
    assert all(map(has, lost.index)) and all(
        has(reason) > count for reason, count in lost.reason.value_counts().items()
    )
    assert text.index("Functionalconnectivitywasanalysed") < text.index(LISTED)
    # A caption is on the page of its figure, whose text is real text.
    sheet = next(sheet for sheet in printed.split("\f") if "Ages by site" in sheet)
    assert "Each mark is a scan" in sheet


def test_in_half_a_window_the_page_fits_and_a_figure_can_be_enlarged_and_saved(study):
    with opened(study.out / "group.html") as page:
        page.set_viewport_size({"width": 683, "height": 768})
        image = page.locator("#site_effect_on_cortex img")
        assert image.bounding_box()["width"] < 683
        page.click("#site_effect_on_cortex button:text('Enlarge')")
        assert image.bounding_box()["width"] > 1500 and page.evaluate("document.documentElement.scrollWidth") <= 683
        with page.expect_download() as saving:
            page.click("#principal_components_by_site_and_age button:text('Save')")
        assert saving.value.suggested_filename == "principal_components_by_site_and_age.svg"
        assert ">Site</text>" in saving.value.path().read_text()
