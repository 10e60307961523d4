// Offer the address `href` as a file of that name.
const saveFile = (href, download) => Object.assign(document.createElement("a"), { href, download }).click();

// Make a table's headings call `sort(column, sign)`, by mouse or keyboard.
const sortBy = (table, sort) => {
  for (const header of table.tHead.rows[0].cells) {
    const turn = () => {
      // A heading with data-worst starts from that end.
      const [now, first] = [header.getAttribute("aria-sort"), header.dataset.worst === "high" ? -1 : 1];
      const sign = now ? (now === "ascending" ? -1 : 1) : first;
      markSorted(table, header.cellIndex, sign);
      sort(header.cellIndex, sign);
    };
    header.tabIndex = 0;
    header.addEventListener("click", turn);
    header.addEventListener("keydown", (event) => event.key === "Enter" && turn());
  }
};

const markSorted = (table, column, sign) => {
  for (const header of table.tHead.rows[0].cells) header.removeAttribute("aria-sort");
  table.tHead.rows[0].cells[column]?.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
};

const words = new Intl.Collator("en", { numeric: true });

for (const table of document.querySelectorAll("table.sortable")) {
  sortBy(table, (column, sign) => {
    const rows = Array.from(table.tBodies[0].rows, (row) => {
      const text = row.cells[column].textContent.trim();
      return { row, text, missing: text === "" || text === "n/a", value: parseFloat(text.replace(/[,<]/g, "")) };
    });
    rows.sort((a, b) => a.missing - b.missing || sign * (a.value - b.value || words.compare(a.text, b.text)));
    table.tBodies[0].replaceChildren(...rows.map((entry) => entry.row));
  });
}

// A figure that fits the window does not grow when the browser zooms, so it has a button for that.
for (const frame of document.querySelectorAll("figure > .frame, #explorer")) {
  const figure = frame.closest("figure"), tools = Object.assign(document.createElement("div"), { className: "tools" });
  const add = (textContent, onclick) =>
    tools.appendChild(Object.assign(document.createElement("button"), { type: "button", textContent, onclick }));
  const enlarge = add("Enlarge", () => (enlarge.textContent = frame.classList.toggle("large") ? "Fit" : "Enlarge"));
  if (figure?.dataset.file) add("Save figure", () => saveFile(frame.querySelector("img").src, figure.dataset.file));
  frame.querySelector("img")?.addEventListener("click", () => enlarge.click());
  (figure?.firstElementChild ?? frame).before(tools);
}

{
  let closed = [];
  addEventListener("beforeprint", () => {
    closed = [...closed, ...document.querySelectorAll("details:not([open])")];
    for (const fold of closed) fold.open = true;
  });
  addEventListener("afterprint", () => closed.splice(0).forEach((fold) => (fold.open = false)));
}
