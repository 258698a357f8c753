// One feature's contribution against its value, as SVG, with a dot for each row.

const UP = "#D55E00";
const DOWN = "#0072B2";
const GREY = "#888888";
const SHADES = [DOWN, "#6CA2B9", "#C9C0A8", "#D79860", UP]; // from low values to high
const FEW_NUMBERS = 8; // A column with no more distinct values than this is drawn as levels.
const DAY = 864e5; // in milliseconds
const STRIP_HEIGHT = 40; // in pixels, as all lengths here are
const SCATTER_HEIGHT = 340;

// A hash of a row. It gives a fixed order that looks random, so a dot stays as conditions change.
const scrambled = (row) => Math.imul(row ^ (Math.imul(row, 0x9e3779b1) >>> 15), 0x85ebca6b) >>> 0;
// A fixed offset for each row, from -0.5 to 0.5.
const jitter = (row) => (scrambled(row + rowCount) >>> 8) / 2 ** 24 - 0.5;
const isContinuous = (column) => column.kind !== "level" && column.values.length > FEW_NUMBERS;

function svgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Groups the rows by their value in the column. The `most` values whose rows `score` highest get a
// group each, and the others share one. Returns the groups' names, and each row's group by place.
function grouped(column, rows, most, score) {
  const rowsByCode = new Map();
  for (const row of rows) {
    const code = column.codes[row];
    if (!rowsByCode.has(code)) rowsByCode.set(code, []);
    rowsByCode.get(code).push(row);
  }
  const scores = new Map([...rowsByCode].map(([code, members]) => [code, score(members)]));
  const kept = [...scores.keys()].sort((a, b) => scores.get(b) - scores.get(a)).slice(0, most);
  const blankLast = (a, b) => Number(a === 0) - Number(b === 0);
  kept.sort((a, b) => blankLast(a, b) || a - b);

  const names = kept.map((code) => valueText(code ? column.values[code - 1] : null));
  const others = rowsByCode.size - kept.length;
  if (others) names.push(`(${count(others, "other")})`);
  const places = new Map(kept.map((code, place) => [code, place]));
  return { names, of: (row) => places.get(column.codes[row]) ?? kept.length };
}

// How to colour the dots by a column, which may be undefined. Returns a `key` of [name, colour]
// pairs, and a function `of` that gives a row's colour.
function colouring(column) {
  if (!column) return { key: [], of: () => DOWN };
  return isContinuous(column) ? colouringByQuintile(column) : colouringByLevel(column);
}

function colouringByLevel(column) {
  const groups = grouped(column, everyRow, data.palette.length, (rows) => rows.length);
  const colours = [...data.palette, GREY];
  const key = shortenApart(groups.names, 60).map((name, place) => [name, colours[place]]);
  return { key, of: (row) => colours[groups.of(row)] };
}

// By fifths of the rows, so that a few extreme values do not take the whole scale.
function colouringByQuintile(column) {
  const codes = column.codes.filter(Boolean).sort(); // Codes rise with the values.
  const lastOfFifth = (fifth) => codes[Math.ceil(((fifth + 1) * codes.length) / 5) - 1];
  const ends = [...new Set(range(5).map(lastOfFifth))]; // Ties may merge some fifths.
  const shade = (place) => SHADES[Math.round((4 * place) / Math.max(ends.length - 1, 1))];
  const brief = (value) =>
    column.kind === "number" ? valueText(Number(value.toPrecision(6))) : value;
  const key = ends.map((end, place) => {
    const low = brief(column.values[ends[place - 1] ?? 0]);
    const high = brief(column.values[end - 1]);
    return [low === high ? low : `${low} to ${high}`, shade(place)];
  });
  if (codes.length < rowCount) key.push(["(blank)", GREY]);
  function of(row) {
    const code = column.codes[row];
    return code ? shade(ends.findIndex((end) => code <= end)) : GREY;
  }
  return { key, of };
}

// The round distance between ticks that is at least `rough`: whole days, or 1, 2 or 5 times a
// power of ten.
function tickStep(rough, isDate) {
  if (isDate) return DAY * Math.ceil(rough / DAY);
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
}

function tickText(at, isDate) {
  if (isDate) return new Date(at).toISOString().slice(0, 10);
  const round = Number(at.toPrecision(12));
  // Smaller numbers may be years, and larger ones are too long to write out with commas.
  const takesCommas = Math.abs(round) >= 1e4 && Math.abs(round) < 1e12;
  return takesCommas ? withCommas(round) : String(round);
}

// An axis for these figures, of which dates are milliseconds since 1970. Returns about `most` ticks
// as [figure, text], and `within(start, end)`, which gives a function from a figure to its pixel.
function axisFor(figures, most, isDate) {
  const finite = figures.filter(Number.isFinite);
  const low = finite.length ? Math.min(...finite) : 0;
  const high = finite.length ? Math.max(...finite) : 1;
  const span = high - low || Math.abs(high) || 1;
  const step = tickStep(span / most, isDate);
  const firstTick = Math.ceil(low / step);
  const ticks = range(Math.floor(high / step) - firstTick + 1).map((place) => {
    const at = (firstTick + place) * step;
    return [at, tickText(at, isDate)];
  });
  // 3% of the axis is left free at each end, and an infinite figure is drawn at an end.
  const share = (figure) => 0.03 + 0.94 * Math.min(Math.max((figure - low) / span, 0), 1);
  return { ticks, within: (start, end) => (figure) => start + (end - start) * share(figure) };
}

const svgText = (x, y, anchor, text) => svgElement("text", { x, y, "text-anchor": anchor }, text);
const gridLine = (x1, y1, x2, y2, isZero) =>
  svgElement("line", { x1, y1, x2, y2, class: isZero ? "zero" : "" });

// The two layouts below each return the plot's `height`, its `guides` (grid lines and labels), and
// `position(row)`, which gives a dot's [x, y].

// A horizontal strip for each of the `levels`, with the contribution across.
function stripLayout(width, rows, contributionOf, levels) {
  const { ticks, within } = axisFor([0, ...rows.map(contributionOf)], width / 110);
  const x = within(24, width - 24);
  const height = 24 + STRIP_HEIGHT * levels.names.length;
  const guides = [];
  for (const [at, text] of ticks) {
    guides.push(gridLine(x(at), 0, x(at), height - 20, at === 0));
    guides.push(svgText(x(at), height - 5, "middle", text));
  }
  shortenApart(levels.names, Math.floor(width / 9)).forEach((name, place) => {
    const top = STRIP_HEIGHT * place;
    guides.push(gridLine(0, top, width, top, false));
    guides.push(svgText(2, top + 14, "start", name));
  });
  const position = (row) => [
    x(contributionOf(row)),
    27 + STRIP_HEIGHT * levels.of(row) + 14 * jitter(row),
  ];
  return { height, guides, position };
}

// The column's value across and the contribution up. Blanks get a band at the right.
function scatterLayout(width, rows, contributionOf, column) {
  const height = SCATTER_HEIGHT;
  const isDate = column.kind === "date";
  const isBlank = (row) => !column.codes[row];
  const hasBlanks = rows.some(isBlank);
  const read = (row) =>
    isDate ? Date.parse(`${valueOf(column, row).slice(0, 19)}Z`) : valueOf(column, row);
  const up = axisFor([0, ...rows.map(contributionOf)], 6);
  const across = axisFor(rows.filter((row) => !isBlank(row)).map(read), width / 130, isDate);

  const longestTick = Math.max(...up.ticks.map(([, text]) => text.length), 4);
  const left = 10 + 7.5 * longestTick;
  const x = across.within(left, width - (hasBlanks ? 90 : 30));
  const y = up.within(height - 22, 4);
  const blanksAt = width - 26;

  const guides = [];
  for (const [at, text] of up.ticks) {
    guides.push(gridLine(left, y(at), width, y(at), at === 0));
    guides.push(svgText(left - 6, y(at) + 4, "end", text));
  }
  for (const [at, text] of across.ticks) guides.push(svgText(x(at), height - 5, "middle", text));
  if (hasBlanks) guides.push(svgText(blanksAt, height - 5, "middle", "(blank)"));
  const position = (row) => [
    isBlank(row) ? blanksAt + 30 * jitter(row) : x(read(row)),
    y(contributionOf(row)),
  ];
  return { height, guides, position };
}

// The plot of these rows against `column`. With `levels` from `grouped`, it is drawn as strips.
function scatter(width, column, rows, contributionOf, colourOf, levels) {
  const { height, guides, position } = levels
    ? stripLayout(width, rows, contributionOf, levels)
    : scatterLayout(width, rows, contributionOf, column);
  const dots = rows.map((row) => {
    const [cx, cy] = position(row);
    return svgElement("circle", { cx, cy, r: 3.2, fill: colourOf(row), "data-place": row });
  });
  return svgElement("svg", { viewBox: `0 0 ${width} ${height}` }, ...guides, ...dots);
}
