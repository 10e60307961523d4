"""Take the tutorial's pictures, after running its commands in FOLDER: `python docs/pictures.py FOLDER`."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

# For each picture: the file that it shows, and the part of that page, or None for the first screen.
PICTURES = {
    "verdict": ("demo/results/group.html", None),
    "trajectories": ("demo/results/group/figures/trajectories_task-rest.svg", "svg"),
    "finding": ("demo/results/stats/age/figures/networks.svg", "svg"),
    "child": ("child/sub-015.html", "#growth-chart figure"),
}

if __name__ == "__main__":
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 1100, "height": 620})
        for name, (file, part) in PICTURES.items():
            page.goto(Path(sys.argv[1], file).resolve().as_uri())
            shown = page.locator(part).first if part else page
            shown.screenshot(path=Path(__file__).parent / "pictures" / f"{name}.png")
