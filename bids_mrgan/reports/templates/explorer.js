{
  const data = JSON.parse(document.getElementById("data").textContent);
  const form = document.getElementById("controls").elements, place = document.getElementById("explorer");
  const INK = "#1c2430", GREY = "#8a93a0", BLUE = "#0072b2";
  // Pixels. The picture is drawn at the page's own width, and its panels wrap, so labels never shrink.
  const HEIGHT = 350, LEFT = 62, TOP = 28, BOTTOM = 44, GAP = 18, LEAST_PANEL = 250, LINE = 20;
  const BAND = "Bands: pointwise 95% confidence intervals.";
  // A site among many has a shape and a dash as well as a colour. Each shape is [corners, turn, inner radius].
  const SHAPES = [[16, 0, 1], [4, 0.5, 1], [3, 0, 1], [4, 0, 1], [3, 0.5, 1], [5, 0, 0.45], [4, 0, 0.35]];
  const DASHES = ["none", "7 3", "2 2"];

  // One pair's values out of base64 16-bit steps, which are stored pair by pair.
  const unpack = ({ text, step }, pair, length) => {
    const first = 2 * pair * length, start = Math.floor(first / 3);
    const letters = atob(text.slice(4 * start, 4 * Math.ceil((first + 2 * length) / 3)));
    const bytes = new DataView(Uint8Array.from(letters, (letter) => letter.charCodeAt(0)).buffer, first - 3 * start);
    return Array.from({ length }, (_, i) => bytes.getInt16(2 * i, true)).map((n) => (n === data.missing ? NaN : n * step));
  };

  const add = (parent, tag, attributes, text) => {
    const node = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    if (text !== undefined) node.textContent = text;
    return node;
  };

  const mark = (parent, x, y, r, { color, shape }, opacity = 1) => {
    if (!shape) return add(parent, "circle", { cx: x, cy: y, r, fill: color, opacity });
    const [corners, turn, inner] = shape, count = inner < 1 ? 2 * corners : corners;
    const points = Array.from({ length: count }, (_, i) => {
      const angle = 2 * Math.PI * (i / count + turn / corners), radius = r * (corners > 8 ? 1 : inner < 1 ? 1.7 : 1.35) * (i % 2 ? inner : 1);
      return `${(x + radius * Math.sin(angle)).toFixed(1)},${(y - radius * Math.cos(angle)).toFixed(1)}`;
    });
    return add(parent, "polygon", { points: points.join(" "), fill: color, opacity });
  };

  const scale = (values, from, to) => {
    const known = values.filter(Number.isFinite);
    const [least, most] = known.length ? [Math.min(...known), Math.max(...known)] : [0, 1];
    const pad = 0.04 * (most - least) || 0.1, low = least - pad, high = most + pad;
    const power = 10 ** Math.floor(Math.log10((high - low) / 6));
    const step = [1, 2, 5, 10].map((n) => n * power).find((size) => (high - low) / size <= 7);
    const ticks = [];
    for (let n = Math.ceil(low / step); n * step <= high; n++) ticks.push(Number((n * step).toPrecision(6)));
    return Object.assign((value) => from + ((value - low) / (high - low)) * (to - from), { ticks });
  };

  // As reports/ages.py. A task that spans few of the study's ages gets even ticks of its own.
  const ageScale = (ages, width) => {
    const log = (age) => Math.log(age - data.conception), placeOf = scale(ages.map(log), 0, width), x = (age) => placeOf(log(age));
    const [round, even] = [data.ageTicks, scale(ages, 0, width).ticks].map((ticks) => ticks.filter((age) => x(age) >= 0 && x(age) <= width));
    return Object.assign(x, { ticks: round.length > 2 ? round : even });
  };

  const siteStyles = () =>
    data.colors.map(([site, color], i) => {
      const many = data.colors.length > data.fewSites;
      return [site, many ? { color, shape: SHAPES[i % SHAPES.length], dash: DASHES[i % DASHES.length], width: 1.4 } : { color, width: 2 }];
    });

  // What the menus ask for: the panels with their scans and lines, how the scans are grouped, and the words around them.
  const view = (pair, task) => {
    const [kind, index] = form.view.value.split("-"), pooled = { color: INK, width: 2.6 };
    const ofTask = data.ages.map((_, row) => row).filter((row) => data.scans.task[row] === task);
    const valuesOf = (name) => unpack(data.methods.find((method) => method.name === name).values, pair, data.ages.length);
    const line = (curve, style, band, [middle, margin] = ["fit", "margin"]) => {
      const own = (name) => unpack(curve[name], pair, curve.ages.length);
      return { ages: curve.ages, values: own(middle), margins: band && own(margin), style };
    };
    const byMethod = (column, rows, linesOf) =>
      data.methods.map(({ name, label }) => {
        const curves = data.curves.filter((curve) => curve.method === name && curve.task === task && curve.column === column);
        return { label, rows, values: valuesOf(name), lines: curves.toReversed().flatMap(linesOf) };
      });
    if (kind === "rate") {
      const panels = byMethod("", [], (curve) => (curve.rate ? [line(curve, pooled, true, ["rate", "rate_margin"])] : []));
      const heights = panels.flatMap(({ lines }) => lines).flatMap((own) => own.values.flatMap((value, i) => [value - own.margins[i], value + own.margins[i]]));
      return { panels, ofTask, heights: [0, ...heights], unit: "change in mean z a year", note: `All scans. ${BAND}`, file: "rates_of_change" };
    }
    if (kind === "chart") {
      const panels = data.charts.filter((chart) => chart.task === task).map(({ method, label, rows, ages, curves }) => ({
        label: [data.methods.find(({ name }) => name === method).label, label].filter(Boolean).join(", "),
        rows,
        values: valuesOf(method),
        lines: curves.map((curve, i) => ({ ages, values: unpack(curve, pair, ages.length), style: { color: BLUE, width: data.centiles[i] === 50 ? 2.4 : 1 } })),
      }));
      const heights = panels.flatMap(({ lines }) => lines).flatMap(({ values }) => values);
      return { panels, ofTask, heights, note: `Curves: centiles ${data.centiles.join(", ")}, at the average site. Dots: scans, not adjusted for site.`, file: "centiles" };
    }
    if (kind === "split") {
      const [column, groups] = data.splits[index], levels = [...new Set(groups)].filter(Boolean).sort();
      const styles = new Map(levels.map((level, i) => [level, { color: data.palette[(i + 6) % data.palette.length], dash: DASHES[i % DASHES.length], width: 2 }]));
      const panels = byMethod(column, ofTask.filter((row) => groups[row]), (curve) => (styles.has(curve.level) ? [line(curve, styles.get(curve.level), true)] : []));
      return { panels, ofTask, groups, styles, title: column, note: BAND, ending: `_by-${column}` };
    }
    const [only] = kind === "site" ? data.colors[index] : [], groups = data.scans.site;
    const styles = new Map(only ? [[only, { color: data.colors[index][1], width: 2 }]] : siteStyles());
    const linesOf = (curve) => (curve.site === "all" ? [line(curve, pooled, true)] : styles.has(curve.site) ? [line(curve, styles.get(curve.site), Boolean(only))] : []);
    const panels = byMethod("", ofTask.filter((row) => styles.has(groups[row])), linesOf);
    return { panels, ofTask, groups, styles: new Map([...styles, ["all sites", pooled]]), title: "Site", note: BAND, ending: only ? `_site-${only}` : "" };
  };

  // A curve has a gap where its site has no people.
  const drawLine = (panel, { ages, values, margins, style }, x, y) => {
    const runs = [[]];
    values.forEach((value, i) => (Number.isFinite(value + (margins?.[i] ?? 0)) ? runs.at(-1).push(i) : runs.push([])));
    for (const run of runs.filter(({ length }) => length)) {
      const points = (side) => run.map((i) => `${x(ages[i])},${y(values[i] + (side && side * margins[i]))}`);
      if (margins) add(panel, "polygon", { points: [...points(1), ...points(-1).reverse()].join(" "), fill: style.color, opacity: 0.18 });
      add(panel, "polyline", { class: "curve", points: points(0).join(" "), fill: "none", stroke: style.color, "stroke-width": style.width, "stroke-dasharray": style.dash ?? "none" });
      if (style.shape) mark(panel, x(ages[run.at(-1)]), y(values[run.at(-1)]), 4.5, style).setAttribute("stroke", INK);
    }
  };

  const drawScans = (panel, { rows, values }, x, y, { groups = data.scans.site, styles }) => {
    const shown = new Set(rows.filter((row) => Number.isFinite(values[row])));
    for (const visits of form.visits.checked ? data.visits : []) {
      const points = visits.filter((row) => shown.has(row)).map((row) => `${x(data.ages[row])},${y(values[row])}`);
      if (points.length > 1) add(panel, "polyline", { class: "visits", points: points.join(" "), fill: "none", stroke: GREY, opacity: 0.3 });
    }
    const r = Math.max(2, Math.min(3.5, 40 / Math.sqrt(shown.size)));
    for (const row of form.dots.checked ? [...shown].sort((a, b) => values[a] - values[b]) : []) {
      const dot = mark(panel, x(data.ages[row]), y(values[row]), r, styles?.get(groups[row]) ?? { color: GREY }, 0.6);
      add(dot, "title", {}, `${data.scans.scan[row]} (${groups[row]}): ${values[row].toFixed(3)}`);
    }
  };

  // The legend and the note are inside the picture, so that a saved one has them too. Returns where they end.
  const drawKey = (svg, { styles = [], title, note }, top, width) => {
    const words = add(svg, "g", { "text-anchor": "start" }), legend = add(svg, "g", { id: "legend", "text-anchor": "start" });
    let [x, y] = [LEFT, top + 16];
    const put = (node, indent, space) => {
      const length = indent + (node.querySelector("text") ?? node).getComputedTextLength();
      if (x > LEFT && x + length > width) [x, y] = [LEFT, y + LINE];
      node.setAttribute("transform", `translate(${x} ${y})`);
      x += length + space;
    };
    if (title) put(add(words, "text", { "font-weight": "bold" }, `${title}:`), 0, 12);
    for (const [name, style] of styles) {
      const entry = add(legend, "g", {});
      add(entry, "line", { x2: 34, y1: -4, y2: -4, stroke: style.color, "stroke-width": style.width, "stroke-dasharray": style.dash ?? "none" });
      if (style.shape) mark(entry, 17, -4, 4.5, style);
      add(entry, "text", { x: 39 }, `${name} `);
      put(entry, 39, 14);
    }
    for (const sentence of note.split(/(?<=\.) /)) put(add(words, "text", { fill: "#566070" }, sentence), 0, 6);
    return y + 8;
  };

  let drawn = {};

  const draw = () => {
    const [first, second] = [form.first.selectedIndex, form.second.selectedIndex], task = form.task.value;
    const pair = data.pairGrid[first][second], chosen = view(pair, task), { panels, ofTask } = chosen;
    const names = [...new Set([data.networks[first], data.networks[second]])];
    const name = `${names.join(" to ")} (${chosen.unit ?? "mean z"})`, full = Math.max(place.clientWidth || 1120, LEFT + LEAST_PANEL);
    const file = `${chosen.file ?? "trajectories"}_task-${task}_${data.networks[first]}-${data.networks[second]}${chosen.ending ?? ""}`;
    drawn = { width: place.clientWidth, file: `${file.replace(/[^\p{L}\p{N}_.+-]+/gu, "")}.svg` };
    place.replaceChildren();
    const heights = [...(chosen.heights ?? []), ...(chosen.unit ? [] : panels.flatMap(({ values }) => ofTask.map((row) => values[row])))];
    form.save.disabled = !heights.some((value) => Number.isFinite(value) && value !== 0);
    if (form.save.disabled) {
      const textContent = data.edgeCounts[pair]
        ? `There is nothing to draw for ${names.join(" to ")}: too few scans of this task have its edges.`
        : `${names[0]} has only one parcel, so there is no connection within it to draw. Pair it with another network.`;
      return place.append(Object.assign(document.createElement("p"), { className: "note", textContent }));
    }
    const columns = Math.max(1, Math.min(panels.length, Math.floor((full - LEFT) / (LEAST_PANEL + GAP))));
    const width = (full - LEFT) / columns - GAP, height = HEIGHT - TOP - BOTTOM;
    const ages = [...ofTask.map((row) => data.ages[row]), ...panels.flatMap(({ lines }) => lines).flatMap((own) => own.ages)];
    const x = ageScale(ages, width), y = scale(heights, height, 0);
    const svg = add(place, "svg", { role: "img", "aria-label": name, "font-size": 13, "font-family": "Helvetica, Arial, sans-serif", "text-anchor": "middle", fill: INK });
    panels.forEach((own, i) => {
      const left = LEFT + (i % columns) * (width + GAP), top = TOP + Math.floor(i / columns) * HEIGHT;
      if (left === LEFT) {
        add(svg, "text", { transform: `translate(13 ${top + height / 2}) rotate(-90)` }, name);
        for (const tick of y.ticks) add(svg, "text", { x: LEFT - 5, y: top + y(tick) + 4, "text-anchor": "end" }, tick);
      }
      add(svg, "text", { x: left + width / 2, y: top - 8, "font-weight": "bold" }, own.label);
      add(svg, "text", { x: left + width / 2, y: top + height + 36 }, data.ageLabel);
      for (const tick of x.ticks) add(svg, "text", { x: left + x(tick), y: top + height + 16 }, tick);
      const panel = add(svg, "svg", { x: left, y: top, width, height });
      add(panel, "rect", { width, height, fill: "none", stroke: GREY });
      for (const tick of y.ticks) add(panel, "line", { x2: width, y1: y(tick), y2: y(tick), stroke: tick || !chosen.unit ? "#eef0f3" : GREY });
      drawScans(panel, own, x, y, chosen);
      for (const line of own.lines) drawLine(panel, line, x, y);
    });
    svg.setAttribute("viewBox", `0 0 ${full} ${drawKey(svg, chosen, HEIGHT * Math.ceil(panels.length / columns), full)}`);
  };

  const save = () => {
    draw(); // so that the picture and its name are always those of the menus
    // The file is for publishing, so it holds only what is drawn: no label, and no order that follows the labels.
    const picture = place.querySelector("svg").cloneNode(true);
    for (const title of picture.querySelectorAll("title")) title.remove();
    const href = `data:image/svg+xml;charset=utf-8,${encodeURIComponent(new XMLSerializer().serializeToString(picture))}`;
    Object.assign(document.createElement("a"), { href, download: drawn.file }).click();
  };

  document.getElementById("controls").addEventListener("change", draw);
  form.save.addEventListener("click", save);
  // After Back, the browser restores the menus late, and without a change event.
  addEventListener("pageshow", () => setTimeout(draw));
  addEventListener("resize", () => place.clientWidth !== drawn.width && draw());
  draw();
}
