{
  const words = new Intl.Collator("en", { numeric: true });
  const sort = (table, header) => {
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const rows = Array.from(table.tBodies[0].rows, (row) => {
      const text = row.cells[header.cellIndex].textContent.trim();
      return { row, text, missing: text === "" || text === "n/a", value: Number(text.replace(/[,%]/g, "")) };
    });
    rows.sort((a, b) => a.missing - b.missing || sign * (a.value - b.value || words.compare(a.text, b.text)));
    table.tBodies[0].replaceChildren(...rows.map((entry) => entry.row));
  };
  for (const table of document.querySelectorAll("table.sortable")) {
    for (const header of table.tHead.rows[0].cells) {
      header.tabIndex = 0;
      header.addEventListener("click", () => sort(table, header));
      header.addEventListener("keydown", (event) => event.key === "Enter" && sort(table, header));
    }
  }
}
