// The controls of `report --explore`. explore.py describes the data, and Plotly draws the charts.
// Users' text reaches the page only as text nodes, and Plotly only through `escaped`.
"use strict";
(async () => {
  const UP = "#D55E00",
    DOWN = "#0072B2",
    GREY = "#666666",
    PALE = "#BBBBBB",
    MIDDLE = "#D9D2C0";
  const MOST_DOTS = 3000,
    MOST_LEVELS = 20,
    FEW_NUMBERS = 8,
    PAGE = 10;
  const $ = (id) => document.getElementById(id);
  const range = (length) => Array.from({ length }, (_, index) => index);

  // The data

  async function load() {
    const text = atob($("data").textContent),
      packed = new Uint8Array(text.length);
    for (let index = 0; index < text.length; index++) packed[index] = text.charCodeAt(index);
    const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
    const bytes = await new Response(stream).arrayBuffer();
    let end = 4 + new DataView(bytes).getUint32(0, true);
    const header = JSON.parse(new TextDecoder().decode(bytes.slice(4, end)));
    const types = { float64: Float64Array, float32: Float32Array, uint16: Uint16Array };
    for (const [name, type, size] of header.arrays) {
      header[name] = new types[type](bytes.slice(end, (end += size)));
    }
    return header;
  }

  const data = await load();
  const { classes } = data,
    size = data.rows.length,
    everyRow = range(size);
  const features = data.columns.slice(0, data.drawnBy.length);
  data.columns.forEach((column, index) => {
    column.codes = data.codes.subarray(index * size, (index + 1) * size);
    if (column.kind === "number") column.values = column.values.map((each) => each && Number(each));
  });

  // Rows and features go by their positions in the data.
  const state = { class: 0, conditions: [], segment: everyRow, listed: [], page: 0, row: 0 };
  const current = () => classes[state.class];
  const prediction = (row) => data.predictions[state.class * size + row];
  const valueOf = (feature, row) => feature.values[feature.codes[row]];
  const contribution = (feature, row) =>
    data.unit * data.contributions[(state.class * features.length + feature) * size + row];
  // One place past the last feature is the ± of all but the row's largest contributions.
  const margin = (feature, row) =>
    data.unit * (data.margins?.[(state.class * (features.length + 1) + feature) * size + row] ?? 0);
  const weightedSum = (rows, of) =>
    rows.reduce((sum, row) => sum + (data.weights?.[row] ?? 1) * of(row), 0);
  const mean = (rows, of) => weightedSum(rows, of) / weightedSum(rows, () => 1);
  const typicalMargin = (feature, rows) =>
    Math.sqrt(mean(rows, (row) => margin(feature, row) ** 2));

  // Words and figures, as in wording.py

  const whole = (number) => number.toLocaleString("en-US");
  const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
  const escaped = (text) => text.replace(/[&<>%]/g, (mark) => `&#${mark.charCodeAt(0)};`);

  function digitsFor(sizes) {
    const largest = sizes.reduce((most, each) => Math.max(most, Math.abs(each)), 0) || 0.1;
    const places = Math.max(0, (largest < 1 ? 2 : 3) - Math.floor(Math.log10(largest)));
    const usual = largest >= 1e-5 && largest < 1e11;
    const fixed = { minimumFractionDigits: places, maximumFractionDigits: places };
    const plain = usual ? new Intl.NumberFormat("en-US", fixed).format : (n) => n.toExponential(2);
    return {
      plain,
      signed: (number) => (number ? (number > 0 ? "+" : "") + plain(number) : "0"),
      margin: (number) => (data.margins ? `±${plain(number)}` : ""),
    };
  }

  function shown(value) {
    if (typeof value !== "number") return value ?? "(blank)";
    if (Number.isInteger(value) || Math.abs(value) >= 1e5) return String(Math.round(value));
    return String(Number(value.toPrecision(5)));
  }

  function shorten(text, width) {
    const letters = [...text],
      tail = Math.floor((width - 1) / 3);
    if (letters.length <= width) return text;
    return `${letters.slice(0, width - 1 - tail).join("")}…${letters.slice(-tail).join("")}`;
  }

  const rowName = (row) => `Row ${data.rows[row]}${data.ids?.[row] ? `: ${data.ids[row]}` : ""}`;

  // Elements

  function make(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  }

  const button = (text, onclick) => make("button", { type: "button", onclick }, text);
  const toned = (digits, number) =>
    make(
      "span",
      { className: number > 0 ? "up" : number < 0 ? "down" : "" },
      digits.signed(number),
    );

  function offer(select, choices) {
    select.replaceChildren();
    for (const [value, text] of choices) select.add(new Option(shorten(text, 70), value));
  }

  // A column is its title and its class. Returns the table's rows below the titles.
  function fill(table, columns, lines) {
    const line = (tag, cells) =>
      make(
        "tr",
        {},
        ...cells.map((cell, n) => make(tag, { className: columns[n][1] ?? "" }, cell)),
      );
    const body = make("tbody", {}, ...lines.map((cells) => line("td", cells)));
    table.replaceChildren(
      make(
        "thead",
        {},
        line(
          "th",
          columns.map(([title]) => title),
        ),
      ),
      body,
    );
    table.hidden = !lines.length;
    return body.rows;
  }

  const isNarrow = () => $("explore").clientWidth < 500;
  const labelWidth = () => (isNarrow() ? 18 : 40);

  // Users' text as the lines of a label, which end after a space or an underscore where they can.
  function wrapped(text, most) {
    const width = labelWidth();
    const lines = text.match(new RegExp(`.{1,${width}}(?:$|(?<=[ _]))|.{${width}}`, "gu")) ?? [];
    const last = shorten(lines.slice(most - 1).join(""), width);
    return [...lines.slice(0, most - 1), last].filter(Boolean).map((line) => escaped(line.trim()));
  }

  function chart(element, traces, height, xaxis, yaxis, more = {}) {
    const axis = { fixedrange: true, automargin: true, gridcolor: "#E6E6E6", zerolinecolor: GREY };
    const layout = {
      width: $("explore").clientWidth,
      height,
      margin: { l: 10, r: 10, t: 10, b: 10 },
      font: { family: "system-ui, sans-serif", size: 12, color: "#1c1c1c" },
      showlegend: false,
      hovermode: "closest",
      dragmode: false,
      xaxis: { ...axis, exponentformat: "power", minexponent: 9, ...xaxis },
      yaxis: { ...axis, exponentformat: "power", minexponent: 9, ...yaxis },
      ...more,
    };
    Plotly.react(element, traces, layout, { displayModeBar: false });
  }

  const titled = (text) => ({ title: { text: escaped(shorten(text, 46)), font: { size: 12 } } });
  // An axis with one line for each label, the first at the top.
  const byLines = (ticktext) => ({
    type: "linear",
    tickvals: range(ticktext.length),
    ticktext,
    range: [ticktext.length - 0.4, -0.6],
    showgrid: false,
    zeroline: false,
  });

  // The segment

  const TESTS = {
    is: (value, limit) => value === limit,
    "is not": (value, limit) => value !== limit,
    "is at least": (value, limit) => value !== null && value >= limit,
    "is at most": (value, limit) => value !== null && value <= limit,
    "is above": (value, limit) => value !== null && value > limit,
    "is below": (value, limit) => value !== null && value < limit,
    "is blank": (value) => value === null,
    "is not blank": (value) => value !== null,
  };

  function chosenField() {
    const choice = $("field").value;
    if (choice === "class") {
      const values = [null, ...classes.map((each) => each.name)];
      return {
        name: "predicted class",
        kind: "level",
        values,
        codes: data.predicted.map((n) => n + 1),
      };
    }
    if (choice !== "prediction") return data.columns[choice];
    const values = data.predictions.subarray(state.class * size, (state.class + 1) * size);
    return { name: current().score, kind: "number", values, codes: everyRow };
  }

  function showTests() {
    const field = chosenField(),
      names = Object.keys(TESTS),
      isLevel = field.kind === "level";
    const tests = [...(isLevel ? [] : names.slice(2, 6)), ...names.slice(0, 2)];
    if (everyRow.some((row) => valueOf(field, row) === null)) tests.push(...names.slice(6));
    offer(
      $("test"),
      tests.map((name) => [name, name]),
    );
    offer($("level"), isLevel ? [...field.values.entries()].slice(1) : []);
    Object.assign($("amount"), { type: field.kind === "date" ? "date" : "number", value: "" });
    showValueInput();
  }

  function showValueInput() {
    const needed = TESTS[$("test").value].length > 1,
      isLevel = chosenField().kind === "level";
    $("level").parentElement.hidden = !(needed && isLevel);
    $("amount").parentElement.hidden = $("amount").disabled = !(needed && !isLevel);
  }

  function addCondition() {
    const field = chosenField(),
      test = TESTS[$("test").value];
    let limit = $("amount").valueAsNumber,
      words = $("amount").value;
    let read = (row) => valueOf(field, row);
    if (field.kind === "level") {
      limit = Number($("level").value);
      words = field.values[limit];
      read = (row) => field.codes[row] || null;
    } else if (field.kind === "date") {
      limit = words;
      read = (row) => valueOf(field, row)?.slice(0, 10) ?? null;
    }
    state.conditions.push({
      text: `${field.name} ${$("test").value} ${test.length > 1 ? words : ""}`.trim(),
      holds: (row) => test(read(row), limit),
    });
    showSegment();
  }

  function showSegment() {
    state.segment = everyRow.filter((row) => state.conditions.every((each) => each.holds(row)));
    const chips = state.conditions.map((condition, index) => {
      const remove = () => {
        state.conditions.splice(index, 1);
        showSegment();
        $("field").focus();
      };
      const chip = button(`${shorten(condition.text, 120)} ✕`, remove);
      chip.setAttribute("aria-label", `Remove the condition: ${condition.text}`);
      return chip;
    });
    $("conditions").replaceChildren(...chips);
    showImportance();
    listRows();
    showScatter();
  }

  function showImportance() {
    const rows = state.segment,
      isPart = state.conditions.length > 0;
    const sizeOver = (some, feature) => mean(some, (row) => Math.abs(contribution(feature, row)));
    const sizes = features.map((_, feature) => sizeOver(rows, feature));
    const ranked = rows.length ? range(features.length).sort((a, b) => sizes[b] - sizes[a]) : [];
    const digits = digitsFor(rows.length ? sizes : []);
    const lines = ranked.slice(0, data.top).map((feature) => {
      const push = mean(rows, (row) => contribution(feature, row));
      const bar = make("div", { className: "bar" });
      bar.style.width = `${(100 * sizes[feature]) / (sizes[ranked[0]] || 1)}%`;
      return [
        button(shorten(features[feature].name, 120), () => pickFeature(feature)),
        digits.plain(sizes[feature]),
        bar,
        ...(isPart ? [digits.plain(sizeOver(everyRow, feature)), toned(digits, push)] : []),
        ...(data.margins ? [digits.margin(typicalMargin(feature, rows))] : []),
      ];
    });
    const columns = [["Feature"], ["Size", "figure"], ["", "bars optional"]];
    if (isPart) columns.push(["Size in all", "figure"], ["Mean", "figure"]);
    if (data.margins) columns.push(["A row's error", "figure quiet optional"]);
    fill($("importance"), columns, lines);
    const average = (some) => digits.plain(mean(some, prediction));
    $("segment").textContent = !rows.length
      ? "No row on this page meets these conditions."
      : isPart
        ? `${whole(rows.length)} of the ${count(size, "row")} on this page. Their mean ` +
          `${current().score} is ${average(rows)}, against ${average(everyRow)} for all.`
        : `All ${count(size, "row")} on this page. Their mean ${current().score} is ${average(rows)}.`;
  }

  // One feature up close

  // Rows in a fixed order that looks random, so that a dot stays as conditions change.
  const scrambled = (row) => Math.imul(row ^ (Math.imul(row, 0x9e3779b1) >>> 15), 0x85ebca6b) >>> 0;
  const jitter = (row) => 0.6 * ((scrambled(row + size) >>> 8) / 2 ** 24 - 0.5);
  const isContinuous = (feature) =>
    feature.kind !== "level" && feature.values.length > FEW_NUMBERS + 1;

  // Up to `most` of the values that these rows have, the others as one, and each row's group.
  function grouped(feature, rows, most) {
    const counts = new Map();
    for (const row of rows)
      counts.set(feature.codes[row], (counts.get(feature.codes[row]) ?? 0) + 1);
    const common = [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a)).slice(0, most);
    common.sort((a, b) => !a - !b || a - b);
    const names = common.map((code) => shown(feature.values[code]));
    if (common.length < counts.size) names.push("(other)");
    const places = new Map(common.map((code, place) => [code, place]));
    return { names, of: (row) => places.get(feature.codes[row]) ?? common.length };
  }

  // The dots' colours. The key is text above the chart, where it can wrap on a narrow screen.
  function colouring(rows) {
    const choice = $("colour").value;
    const index = choice === "best" ? current().colours[$("feature").value] : choice;
    const by = data.columns[data.drawnBy[index]];
    const showKey = (entries) => {
      const marks = entries.map(([name, colour]) => {
        const mark = make("i", {});
        mark.style.background = colour;
        return make("span", {}, mark, shorten(name, 60));
      });
      $("key").replaceChildren(
        ...(by ? [make("span", {}, `${shorten(by.name, 60)}:`)] : []),
        ...marks,
      );
      $("key").hidden = !by;
    };
    if (!by) {
      showKey([]);
      return { colours: DOWN };
    }
    if (!isContinuous(by)) {
      const groups = grouped(by, everyRow, data.palette.length),
        colours = [...data.palette, PALE];
      showKey(groups.names.map((name, place) => [name, colours[place]]));
      return { by, colours: rows.map((row) => colours[groups.of(row)]) };
    }
    // By fifths of the rows, so that a few extreme values do not take the whole scale.
    const codes = by.codes.filter(Boolean).sort(),
      shades = [DOWN, "#6CA2B9", MIDDLE, "#D79860", UP];
    const ends = [
      ...new Set(range(5).map((n) => codes[Math.ceil(((n + 1) * codes.length) / 5) - 1])),
    ];
    const shade = (place) => shades[Math.round((4 * place) / Math.max(ends.length - 1, 1))];
    const entries = ends.map((end, place) => {
      const [low, high] = [(ends[place - 1] ?? 0) + 1, end].map((code) => shown(by.values[code]));
      return [low === high ? low : `${low} to ${high}`, shade(place)];
    });
    showKey(codes.length < size ? [...entries, ["(blank)", GREY]] : entries);
    const colourOf = (code) => (code ? shade(ends.findIndex((end) => code <= end)) : GREY);
    return { by, colours: rows.map((row) => colourOf(by.codes[row])) };
  }

  function showScatter() {
    const index = Number($("feature").value),
      feature = data.columns[data.drawnBy[index]];
    const rows = [...state.segment].sort((a, b) => scrambled(a) - scrambled(b)).slice(0, MOST_DOTS);
    const { by, colours } = colouring(rows),
      sizes = rows.map((row) => contribution(index, row));
    const digits = digitsFor(sizes),
      what = { separatethousands: true, ...titled(`contribution to ${current().score}`) };
    const hover = (row) =>
      [
        rowName(row),
        ...[...new Set([feature, by ?? feature])].map(
          (f) => `${f.name} = ${shown(valueOf(f, row))}`,
        ),
        `contribution ${digits.signed(contribution(index, row))} ${digits.margin(margin(index, row))}`,
      ]
        .map((line) => escaped(shorten(line, 44)))
        .join("<br>");
    const dots = (place, keep = () => true) => {
      const kept = range(rows.length).filter((n) => keep(rows[n]));
      const color = Array.isArray(colours) ? kept.map((n) => colours[n]) : colours;
      return {
        type: "scatter",
        mode: "markers",
        x: kept.map((n) => place(rows[n], sizes[n])[0]),
        y: kept.map((n) => place(rows[n], sizes[n])[1]),
        customdata: kept.map((n) => rows[n]),
        hovertext: kept.map((n) => hover(rows[n])),
        hoverinfo: "text",
        marker: { color, size: 6, opacity: 0.75 },
      };
    };
    if (isContinuous(feature)) {
      const isBlank = (row) => !feature.codes[row],
        hasBlanks = rows.some(isBlank);
      const traces = [
        dots(
          (row, y) => [valueOf(feature, row), y],
          (row) => !isBlank(row),
        ),
      ];
      const type = feature.kind === "date" ? "date" : "linear";
      const xaxis = {
        type,
        zeroline: false,
        domain: [0, hasBlanks ? 0.84 : 1],
        ...titled(feature.name),
      };
      if (hasBlanks) traces.push({ ...dots((row, y) => [jitter(row), y], isBlank), xaxis: "x2" });
      const xaxis2 = { ...byLines(["(blank)"]), domain: [0.9, 1], fixedrange: true };
      chart($("scatter"), traces, 400, xaxis, what, { xaxis2 });
    } else {
      const groups = grouped(feature, rows, MOST_LEVELS);
      const names = groups.names.map((name) => wrapped(name, 2).join("<br>"));
      const yaxis = {
        ...byLines(names),
        ...(feature === features[index] ? {} : titled(feature.name)),
      };
      const traces = [dots((row, x) => [x, groups.of(row) + jitter(row)])];
      chart($("scatter"), traces, Math.max(240, 70 + 32 * names.length), what, yaxis);
    }
    const all = state.segment.length;
    $("scatter-note").textContent = [
      rows.length < all ? `A random ${whole(rows.length)} of ${count(all, "row")} are drawn.` : "",
      data.margins && all ? `A dot is typically ${digits.margin(typicalMargin(index, rows))}.` : "",
      all ? "Each dot is a row; click one to see its waterfall." : "The segment has no rows.",
    ].join(" ");
  }

  function pickFeature(feature) {
    $("feature").value = feature;
    showScatter();
    $("feature").focus({ preventScroll: true });
    $("feature").scrollIntoView();
  }

  // The list of rows

  function listRows() {
    const sought = $("search").value.trim().toLowerCase();
    const sign = { high: -1, low: 1, row: 0 }[$("order").value];
    const id = (row) => data.ids?.[row].trim().toLowerCase() ?? "";
    // The id itself comes first, then the row's number, and then ids that hold the text.
    const fit = (row) =>
      id(row) === sought
        ? 3
        : String(data.rows[row]) === sought
          ? 2
          : Number(id(row).includes(sought));
    const fits = sought ? everyRow.map(fit) : everyRow.map(() => 1);
    state.listed = (sought ? everyRow : state.segment).filter((row) => fits[row]);
    state.listed.sort(
      (a, b) => fits[b] - fits[a] || sign * (prediction(a) - prediction(b)) || a - b,
    );
    showPage(0);
  }

  const bySize = (row) =>
    range(features.length).sort(
      (a, b) => Math.abs(contribution(b, row)) - Math.abs(contribution(a, row)),
    );

  function showPage(page) {
    const total = state.listed.length,
      start = page * PAGE;
    if (page < 0 || (page && start >= total)) return;
    const rows = state.listed.slice(start, start + PAGE),
      largest = rows.map((row) => bySize(row)[0]);
    const digits = digitsFor(rows.map((row, n) => contribution(largest[n], row)));
    const lines = rows.map((row, n) => {
      const feature = features[largest[n]];
      const words = shorten(`${feature.name} = ${shown(valueOf(feature, row))}`, 80);
      const figure = make(
        "span",
        { className: "figure" },
        "(",
        toned(digits, contribution(largest[n], row)),
        ")",
      );
      const open = button(shorten(rowName(row), 80), () => pickRow(row));
      return [open, digits.plain(prediction(row)), make("span", {}, `${words} `, figure)];
    });
    const columns = [["Row"], ["Prediction", "figure"], ["Largest contribution", "optional"]];
    [...fill($("rows"), columns, lines)].forEach((line, n) => {
      line.setAttribute("aria-current", rows[n] === state.row);
    });
    state.page = page;
    $("earlier").setAttribute("aria-disabled", !page);
    $("later").setAttribute("aria-disabled", start + PAGE >= total);
    const sought = $("search").value.trim(),
      isPart = state.conditions.length > 0;
    const among = sought
      ? ` found${isPart ? ", in or out of the segment" : ""}`
      : isPart
        ? " in the segment"
        : "";
    $("found").textContent = total
      ? `${whole(start + 1)} to ${whole(start + rows.length)} of ${count(total, "row")}${among}.`
      : `No row${among}.`;
  }

  // One row

  function showRow() {
    const row = state.row,
      order = bySize(row),
      baseline = data.baselines[state.class * size + row];
    const every = order.map((feature) => ({
      name: features[feature].name,
      value: shown(valueOf(features[feature], row)),
      brief: data.members[feature]
        .map((column) => shown(valueOf(data.columns[column], row)))
        .join(", "),
      size: contribution(feature, row),
      margin: margin(feature, row),
    }));
    const steps = every.slice(0, data.top),
      rest = every.slice(data.top);
    if (rest.length) {
      const sum = rest.reduce((total, each) => total + each.size, 0);
      const name = `(${count(rest.length, "other feature")})`;
      steps.push({ name, size: sum, margin: margin(features.length, row) });
    }
    const digits = digitsFor(steps.map((step) => step.size)),
      levels = [baseline];
    for (const step of steps) levels.push(levels.at(-1) + step.size);
    const ends = [baseline, prediction(row)],
      last = steps.length + 1;
    const labels = steps.map(({ name, brief }) => {
      if (brief === undefined) return [name];
      const isShort = `${name} = ${brief}`.length <= labelWidth();
      return isShort
        ? wrapped(`${name} = ${brief}`, 1)
        : [...wrapped(name, 2), ...wrapped(`= ${brief}`, 1)];
    });
    const pitch = Math.max(30, 4 + 16 * Math.max(...labels.map((lines) => lines.length)));
    const places = steps.map((_, n) => n + 1),
      sizes = steps.map((step) => step.size);
    const margins = steps.map((step) => step.margin);
    const rights = steps.map((step, n) => Math.max(levels[n], levels[n + 1] + step.margin));
    const words = [
      ...ends.map((end) => `<b>${digits.plain(end)}</b>`),
      ...sizes.map(digits.signed),
    ];
    const traces = [
      {
        type: "scatter",
        mode: "lines",
        line: { color: GREY, width: 0.7 },
        x: levels.flatMap((level) => [level, level, null]),
        y: levels.flatMap((_, n) => [n, n + 1, null]),
      },
      {
        type: "bar",
        orientation: "h",
        width: 0.62,
        y: places,
        x: sizes,
        base: levels.slice(0, -1),
        marker: { color: sizes.map((each) => (each > 0 ? UP : DOWN)) },
      },
      {
        type: "scatter",
        mode: "markers",
        x: levels.slice(1),
        y: places,
        marker: { size: 0.1 },
        error_x: {
          array: margins,
          visible: margins.some(Boolean),
          color: "black",
          thickness: 1,
          width: 2,
        },
      },
      {
        type: "scatter",
        mode: "markers",
        x: ends,
        y: [0, last],
        cliponaxis: false,
        marker: { symbol: "diamond", size: 8, color: "black" },
      },
    ].map((trace) => ({ ...trace, hoverinfo: "skip" }));
    const low = Math.min(baseline, ...steps.map((step, n) => levels[n + 1] - step.margin));
    const high = Math.max(...ends, ...rights),
      span = high - low || Math.abs(high) || 1;
    const xaxis = {
      range: [low - 0.05 * span, high + 0.02 * span],
      zeroline: false,
      nticks: isNarrow() ? 3 : 6,
    };
    const xs = [...ends, ...rights],
      ys = [0, last, ...places];
    const annotations = words.map((text, n) => ({
      text,
      x: xs[n],
      y: ys[n],
      xanchor: "left",
      xshift: 5,
      showarrow: false,
    }));
    const longest = Math.max(...[...ends, ...sizes].map((each) => digits.signed(each).length));
    const room = { annotations, margin: { l: 10, r: 6 + 8.5 * longest, t: 10, b: 10 } };
    const yaxis = byLines(["Baseline", ...labels.map((lines) => lines.join("<br>")), "Prediction"]);
    chart(
      $("waterfall"),
      traces,
      70 + pitch * (last + 1),
      { ...xaxis, ...titled(current().score) },
      yaxis,
      room,
    );

    const name = current().name === null ? "" : ` · ${current().words}`;
    const predicted = data.predicted?.[row] ?? state.class;
    $("other-class").hidden = predicted === state.class;
    $("predicted").textContent =
      `Show its predicted class, ${shorten(classes[predicted].name ?? "", 60)}`;
    $("row-title").textContent = shorten(rowName(row), 120) + name;
    $("row-note").textContent = current().caption;
    const columns = [["Feature"], ["Value"], ["Contribution", "figure"], ["", "figure quiet"]];
    fill($("figures"), columns, [
      ["Baseline", "", digits.plain(baseline), ""],
      ...every.map((each) => [
        each.name,
        each.value,
        toned(digits, each.size),
        digits.margin(each.margin),
      ]),
      ["Prediction", "", digits.plain(prediction(row)), ""],
    ]);
  }

  function pickRow(row) {
    state.row = row;
    showPage(state.page);
    showRow();
    $("row-title").focus({ preventScroll: true });
    $("row-title").scrollIntoView();
  }

  // Start

  const submitted = (action) => (event) => (event.preventDefault(), action());
  const ranked = classes[0].ranked.map((feature) => [feature, features[feature].name]);
  const outputs = [
    ["prediction", "(prediction)"],
    ...(data.predicted ? [["class", "(predicted class)"]] : []),
  ];
  offer(
    $("class"),
    classes.map((each, index) => [index, each.name ?? ""]),
  );
  const inGroups = data.columns.map((column, index) => [index, column.name]).slice(features.length);
  offer($("field"), [...ranked, ...inGroups, ...outputs]);
  offer($("feature"), ranked);
  offer($("colour"), [["best", "(automatic)"], ["none", "(nothing)"], ...ranked]);
  $("classes").hidden = classes.length < 2;
  $("class").onchange = () => {
    state.class = Number($("class").value);
    showSegment();
    showRow();
  };
  $("predicted").onclick = () => {
    $("class").value = data.predicted[state.row];
    $("class").onchange();
    pickRow(state.row);
  };
  $("field").onchange = showTests;
  $("test").onchange = showValueInput;
  $("filter").onsubmit = submitted(addCondition);
  $("feature").onchange = $("colour").onchange = showScatter;
  $("search").oninput = $("order").onchange = listRows;
  $("find").onsubmit = submitted(() => state.listed.length && pickRow(state.listed[0]));
  $("earlier").onclick = () => showPage(state.page - 1);
  $("later").onclick = () => showPage(state.page + 1);

  $("explore").hidden = false;
  state.row = everyRow.reduce((best, row) => (prediction(row) > prediction(best) ? row : best));
  showTests();
  showSegment();
  showRow();
  $("scatter").on("plotly_click", ({ points }) => pickRow(points[0].customdata));
  let width = $("explore").clientWidth;
  addEventListener("resize", () => {
    if (width === (width = $("explore").clientWidth)) return;
    showScatter();
    showRow();
  });
  $("loading").remove();
})();
