{
  const { columns, prefix } = JSON.parse(document.getElementById("scan-data").textContent);
  const table = document.getElementById("scan-table"), form = document.getElementById("scan-controls");
  const [status, previous, next] = ["scan-count", "scans-previous", "scans-next"].map((id) => document.getElementById(id));
  const controls = form.elements, PAGE = 25, FILTERS = ["show", "site", "text"];
  const keys = Array.from(table.tHead.rows[0].cells, (header) => header.dataset.key);
  const DIGITS = { age: 1, fd: 2, similarity: 2 };
  const scans = columns.scan.map((_, row) => Object.fromEntries(Object.keys(columns).map((key) => [key, columns[key][row]])));
  const needsLook = (scan) => scan.status !== "done" || scan.note !== "";
  scans.sort((a, b) => needsLook(b) - needsLook(a));

  // The ticks and the view outlast the page, so that a scan can be opened and left. A browser may forbid that.
  const memory = `bids_mrgan scans ${location.pathname}`;
  const fresh = { show: "all", site: "", text: "", column: -1, sign: 1, page: 0, opened: "", top: 200 };
  let stored = {};
  try { stored = JSON.parse(localStorage.getItem(memory)) ?? {}; } catch {}
  const ticks = stored.ticks ?? {}, view = { ...fresh };
  const remember = () => { try { localStorage.setItem(memory, JSON.stringify({ ticks, view })); } catch {} };
  const isTicked = (scan) => ticks[scan.scan] ?? scan.listed !== null;

  const isShown = (scan) => {
    const [kind, rule] = view.show.split("-");
    const special = { all: true, check: scan.status === "done" && needsLook(scan), ticked: isTicked(scan), rule: scan.rule === Number(rule) };
    return (special[kind] ?? scan.status === kind) && (!view.site || scan.site === view.site)
      && `${scan.scan} ${scan.note}`.toLowerCase().includes(view.text.trim().toLowerCase());
  };

  const chosen = () => {
    const key = keys[view.column], rows = scans.filter(isShown);
    const value = (scan) => (key === "tick" ? Number(!isTicked(scan)) : scan[key] === "" ? null : scan[key]);
    const order = (a, b) => (a === null || b === null ? (a === null) - (b === null) : view.sign * (typeof a === "number" ? a - b : words.compare(a, b)));
    return key ? rows.sort((a, b) => order(value(a), value(b))) : rows;
  };

  const open = (scan, row) => {
    Object.assign(view, { opened: scan.scan, top: row.getBoundingClientRect().top });
    remember();
    history.replaceState(null, "", `#scan=${encodeURIComponent(scan.scan)}`);
  };

  const tickBox = (scan) => {
    const box = Object.assign(document.createElement("input"), { type: "checkbox", checked: isTicked(scan), ariaLabel: `Exclude ${scan.scan}` });
    box.onchange = () => { ticks[scan.scan] = box.checked; countTicks(); };
    return box;
  };

  const drawRow = (scan) => {
    const row = document.createElement("tr");
    row.className = scan.status === "done" ? (needsLook(scan) ? "warning" : "") : scan.status;
    row.classList.toggle("opened", scan.scan === view.opened);
    for (const key of keys) {
      const value = key in DIGITS ? scan[key]?.toFixed(DIGITS[key]) : scan[key];
      row.insertCell().append(key === "tick" ? tickBox(scan) : (value ?? "n/a"));
    }
    if (scan.page) {
      const href = `${scan.page}#${encodeURIComponent(scan.scan.split("/").pop())}`;
      row.cells[1].replaceChildren(Object.assign(document.createElement("a"), { href, textContent: scan.scan, onclick: () => open(scan, row) }));
    }
    return row;
  };

  const countTicks = () => {
    const count = scans.filter(isTicked).length;
    Object.assign(controls.save, { textContent: `Save ${count} ticked as exclude.txt`, disabled: !count });
    remember();
  };

  const draw = () => {
    const rows = chosen(), first = view.page * PAGE, shown = rows.slice(first, first + PAGE);
    for (const name of FILTERS) if (controls[name].value !== view[name]) controls[name].value = view[name];
    markSorted(table, view.column, view.sign);
    table.tBodies[0].replaceChildren(...shown.map(drawRow));
    status.textContent = rows.length ? `${first + 1} to ${first + shown.length} of ${rows.length.toLocaleString("en")}` : "No scan matches.";
    [previous.disabled, next.disabled] = [!first, first + PAGE >= rows.length];
    countTicks();
  };

  const change = (changes) => { Object.assign(view, { page: 0 }, changes); draw(); };

  // Back from a scan's page: the view that led there, with that scan's row where it was.
  const comeBack = (name) => {
    const place = () => chosen().findIndex((scan) => scan.scan === name);
    Object.assign(view, stored.view);
    if (place() < 0) Object.assign(view, fresh);
    change({ opened: name, page: Math.floor(Math.max(place(), 0) / PAGE) });
    const row = table.querySelector(".opened");
    scrollBy(0, (row ?? form).getBoundingClientRect().top - Math.min(view.top, innerHeight - 60));
  };

  const follow = (hash) => {
    if (hash.startsWith("#scan=")) comeBack(decodeURIComponent(hash.slice(6)));
    const show = hash.replace("#scans-", "");
    if (Array.from(controls.show.options).some((option) => option.value === show)) change({ show, site: "", text: "" });
  };

  const save = () => {
    // Those that --exclude lists already are ticked, so that the new file can take the old one's place.
    const lines = scans.filter(isTicked).map((scan) => {
      const reason = (scan.listed ?? scan.note).replace(/\s+/g, " ");
      return `${scan.scan.includes("/") ? "" : prefix}${scan.scan}${reason && `  # ${reason}`}\n`;
    });
    saveFile(`data:text/plain;charset=utf-8,${encodeURIComponent(lines.sort().join(""))}`, "exclude.txt");
  };

  // Paper has no next page, and no use for a row about each sound scan.
  const drawForPrint = () => {
    const isFiltered = FILTERS.some((name) => view[name] !== fresh[name]), rows = chosen().filter((scan) => isFiltered || needsLook(scan));
    table.tBodies[0].replaceChildren(...rows.map(drawRow));
    status.textContent = `${rows.length} of ${scans.length} scans: ${isFiltered ? "those that the filter chose" : "those to check, excluded or failed"}. group/scans.tsv has them all.`;
  };

  sortBy(table, (column, sign) => change({ column, sign }));
  form.addEventListener("input", () => change(Object.fromEntries(FILTERS.map((name) => [name, controls[name].value]))));
  form.addEventListener("submit", (event) => event.preventDefault());
  previous.onclick = () => change({ page: view.page - 1 });
  next.onclick = () => change({ page: view.page + 1 });
  controls.save.onclick = save;
  for (const link of document.querySelectorAll('a[href^="#scans-"]')) link.addEventListener("click", () => follow(link.hash));
  addEventListener("beforeprint", drawForPrint);
  addEventListener("afterprint", draw);
  addEventListener("pageshow", () => follow(location.hash));
  draw();
}
