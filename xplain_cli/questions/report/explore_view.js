// The controls. The whole view is in the URL's fragment: a control changes that, and the page follows.
const PAGE = 10,
  ORDERS = new Map([
    ["high", -1],
    ["low", 1],
    ["row", 0],
  ]);
const NARROWEST_PLOT = 200; // In pixels. A hidden window has no width at all.
const FEW_LEVELS = 12; // A longer list does not fit an open menu, and gets a search.
const MOST_OFFERED = 1000; // A longer menu is slow to open.
const placeOf = (items, name) => items.findIndex((each) => each.name === name);
let view;

function readCondition(text) {
  const [name, test, value, of] = text.split("|").map((part) => part.replace(/%7C|%25/g, unescape));
  const place = placeOf(classes, of);
  return [name, test, value ?? "", place < 0 ? firstClass : place];
}

function readView() {
  const given = new URLSearchParams(location.hash.slice(1)),
    chosen = placeOf(classes, given.get("class") ?? undefined);
  const conditions = given.getAll("where").map(readCondition);
  const known = conditions.filter(fitsPage);
  const feature = placeOf(features, given.get("feature"));
  return {
    chosen: chosen < 0 ? firstClass : chosen,
    row: given.get("row"),
    sought: given.get("find") ?? "",
    order: ORDERS.has(given.get("sort")) ? given.get("sort") : "high",
    page: Math.max(0, Math.floor(given.get("page")) - 1) || 0,
    conditions: known,
    unknown: conditions.length - known.length,
    feature: feature < 0 ? data.ranked[0] : feature,
    colour: given.get("colour") ?? "",
  };
}

// Each change is a step that Back undoes, unless it `replaces` the last.
function go(changes, replaces = false) {
  const given = new URLSearchParams(location.hash.slice(1)),
    written = () => (given.sort(), String(given)),
    before = written();
  for (const [name, value] of Object.entries(changes)) {
    given.delete(name);
    for (const each of new Set([value ?? []].flat())) if (each !== "") given.append(name, each);
  }
  if (written() !== before) history[replaces ? "replaceState" : "pushState"](null, "", `#${given}`);
  show();
}

const conditionsInUrl = () => new URLSearchParams(location.hash.slice(1)).getAll("where");

// Each part is redone only when what it rests on has changed.
function remembered(work) {
  let key, value;
  return (...inputs) => {
    if (key !== (key = JSON.stringify(inputs))) value = work(...inputs);
    return value;
  };
}

const button = (content, onclick) => make("button", { type: "button", onclick }, content);
const tone = (number) => (number > 0 ? "up" : number < 0 ? "down" : "");
const toned = (digits, number) =>
  make("span", { className: `figure ${tone(number)}` }, digits.signed(number));

function bar(className, start, width) {
  const own = make("div", { className: `bar ${className}` });
  Object.assign(own.style, { marginLeft: `${100 * start}%`, width: `${100 * width}%` });
  return own;
}

// A choice is its value, and the text to show if that differs.
function offer(select, choices) {
  const texts = choices.map(([value, text]) => text ?? value);
  const labels = shortenApart(texts, 70);
  select.replaceChildren(...choices.map(([value], place) => new Option(labels[place], value)));
}

// A column is its title and its class. Returns the table's rows below the titles.
function fill(table, columns, lines) {
  const line = (tag, cells) =>
    make(
      "tr",
      {},
      ...columns.map(([, className], n) =>
        make(tag, { className: className ?? "" }, cells[n] ?? ""),
      ),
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
  return [...body.rows];
}

// The list of rows

const segmentOf = remembered(rowsMeeting);

const listOf = remembered((conditions, text, order, chosen) => {
  const sought = text.trim().toLowerCase();
  const id = (row) => data.ids?.[row].trim().toLowerCase() ?? "";
  // The id itself comes first, then the row's number, and then ids that hold the text.
  const fit = (row) =>
    id(row) === sought ? 3 : String(data.rows[row]) === sought ? 2 : +id(row).includes(sought);
  const fits = everyRow.map(sought ? fit : () => 1),
    keys = everyRow.map((row) => ORDERS.get(order) * prediction(row, chosen));
  const rows = (sought ? everyRow : segmentOf(conditions)).filter((row) => fits[row]);
  return rows.sort((a, b) => fits[b] - fits[a] || keys[a] - keys[b] || data.rows[a] - data.rows[b]);
});

function bySize(row) {
  const sizes = features.map((_, feature) => Math.abs(contribution(feature, row, view.chosen)));
  return range(features.length).sort((a, b) => sizes[b] - sizes[a]);
}

// On a narrow screen the open row lies below the list, out of sight.
function revealRow() {
  const { top } = $("row-title").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) $("row-title").scrollIntoView();
}

function pickRow(row) {
  go({ row: data.rows[row] });
  $("row-title").focus({ preventScroll: true });
  revealRow();
}

function showList(listed, open) {
  const { chosen } = view,
    total = listed.length;
  const page = Math.min(view.page, Math.max(0, Math.ceil(total / PAGE) - 1)),
    rows = listed.slice(page * PAGE, (page + 1) * PAGE);
  const largest = rows.map((row) => bySize(row)[0]),
    sizes = rows.map((row, n) => contribution(largest[n], row, chosen));
  const digits = digitsFor(sizes);
  const lines = rows.map((row, n) => {
    const feature = features[largest[n]],
      own = chosen === null ? [named(classes[data.predicted[row]].name, 30), " "] : [];
    const words = [named(feature.name, 40), " = ", named(shown(valueOf(feature, row)), 30), " "];
    return [
      button(named(rowName(row), 60), () => pickRow(row)),
      make("span", {}, ...own, digits.plain(prediction(row, chosen))),
      make("span", {}, ...words, "(", toned(digits, sizes[n]), ")"),
    ];
  });
  const title =
    chosen === null
      ? "Predicted class"
      : classes[chosen].words
        ? make("span", {}, "Prediction for ", named(classes[chosen].words, 40))
        : "Prediction";
  const columns = [["Row"], [title, "amount"], ["Largest contribution", "optional"]];
  fill($("rows"), columns, lines).forEach((line, n) =>
    line.setAttribute("aria-current", rows[n] === open),
  );
  for (const [id, to] of [
    ["earlier", page - 1],
    ["later", page + 1],
  ]) {
    const isThere = to >= 0 && to * PAGE < total;
    $(id).setAttribute("aria-disabled", !isThere);
    $(id).onclick = () => isThere && go({ page: to ? to + 1 : null });
  }
  const isPart = view.conditions.length > 0;
  const among = view.sought.trim()
    ? ` found${isPart ? ", in or out of the segment" : ""}`
    : isPart
      ? " in the segment"
      : "";
  $("found").textContent = total
    ? `${whole(page * PAGE + 1)} to ${whole(page * PAGE + rows.length)} of ${count(total, "row")}${among}.`
    : `No row${among}.`;
}

// The open row

function openRow(listed) {
  if (view.row !== null) return data.rows.findIndex((number) => String(number) === view.row);
  const isUntouched = !view.sought.trim() && !view.conditions.length;
  return (isUntouched ? data.named[0] : null) ?? listed[0] ?? -1;
}

function showRow(row) {
  $("row").hidden = row < 0;
  if (row < 0) {
    $("row-title").textContent =
      view.row === null ? "No row to show" : `Row ${view.row} is not on this page`;
    return;
  }
  const { chosen } = view,
    own = classes[classOf(row, chosen)];
  const [baseline, end] = [
    data.baselines[classOf(row, chosen) * size + row],
    prediction(row, chosen),
  ];
  const every = bySize(row).map((feature) => ({
    name: features[feature].name,
    value: shown(valueOf(features[feature], row)),
    size: contribution(feature, row, chosen),
    margin: margin(feature, row, chosen),
  }));
  const steps = every.slice(0, data.top),
    rest = every.slice(data.top);
  if (rest.length) {
    const sum = rest.reduce((total, each) => total + each.size, 0);
    steps.push({
      name: `(${count(rest.length, "other feature")})`,
      size: sum,
      margin: margin(features.length, row, chosen),
    });
  }
  const digits = digitsFor(steps.map((step) => step.size)),
    levels = [baseline];
  for (const step of steps) levels.push(levels.at(-1) + step.size);
  const low = Math.min(...levels),
    span = Math.max(...levels) - low || 1;
  const label = ({ name, value }) =>
    make("span", {}, named(name), ...(value === undefined ? [] : [" = ", named(value, 80)]));
  const mark = (name, level) => [
    make("b", {}, name),
    bar("mark", (level - low) / span, 0),
    make("b", {}, digits.plain(level)),
  ];
  const lines = steps.map((step, n) => [
    label(step),
    bar(
      tone(step.size),
      (Math.min(levels[n], levels[n + 1]) - low) / span,
      Math.abs(step.size) / span,
    ),
    toned(digits, step.size),
    digits.margin(step.margin),
  ]);
  const figures = [["Contribution", "amount"], ...(data.margins ? [["", "amount quiet"]] : [])];
  fill(
    $("waterfall"),
    [["Feature"], ["", "bars"], ...figures],
    [mark("Baseline", baseline), ...lines, mark("Prediction", end)],
  );
  fill(
    $("figures"),
    [["Feature"], ["Value"], ...figures],
    [
      ["Baseline", "", digits.plain(baseline)],
      ...every.map((each) => [
        named(each.name, 300),
        named(each.value, 300),
        toned(digits, each.size),
        digits.margin(each.margin),
      ]),
      ["Prediction", "", digits.plain(end)],
    ],
  );
  $("row-title").replaceChildren(
    named(rowName(row)),
    ...(own.words ? [" · ", named(own.words)] : []),
  );
  $("outside").hidden = segmentOf(view.conditions).includes(row);
  $("row-note").textContent = own.caption;
}

// The segment

const chosenField = () => fieldNamed($("field").value, view.chosen);

function showTests() {
  const field = chosenField();
  const hasBlanks = everyRow.some((row) => field.read(row) === null);
  const tests = [...TESTS.keys()]
    .filter((test) => field.kind !== "level" || !isOrdering(test))
    .filter((test) => hasBlanks || !TESTS.get(test).isAboutBlanks);
  offer(
    $("test"),
    tests.map((test) => [test]),
  );
  $("level-search").value = "";
  Object.assign($("amount"), { type: field.kind === "date" ? "date" : "number", value: "" });
  showLevels();
  showValueInput();
}

function showLevels() {
  const field = chosenField();
  const sought = $("level-search").value.trim().toLowerCase();
  const levels = field.kind === "level" ? field.values : [];
  const matching = levels.filter((level) => level.toLowerCase().includes(sought));
  offer(
    $("level"),
    matching.slice(0, MOST_OFFERED).map((level) => [level]),
  );
  const left = matching.length - MOST_OFFERED;
  const note = left > 0 ? `(${whole(left)} more: search for them)` : "(no value matches)";
  if (left > 0 || !matching.length) {
    $("level").add(Object.assign(new Option(note, ""), { disabled: true }));
  }
}

function showValueInput() {
  const field = chosenField();
  const needsValue = !TESTS.get($("test").value).isAboutBlanks;
  const needsLevel = needsValue && field.kind === "level";
  $("level-search").parentElement.hidden = !(needsLevel && field.values.length > FEW_LEVELS);
  $("level").parentElement.hidden = $("level").disabled = !needsLevel;
  $("amount").parentElement.hidden = $("amount").disabled = !needsValue || needsLevel;
}

function addCondition() {
  const { kind } = chosenField(),
    parts = [$("field").value, $("test").value];
  const value =
    kind === "level"
      ? $("level").value
      : kind === "date"
        ? $("amount").value
        : String($("amount").valueAsNumber);
  if (!TESTS.get(parts[1]).isAboutBlanks) parts.push(value);
  if (parts[0] === PREDICTION && view.chosen !== firstClass) parts.push(classes[view.chosen].name);
  const text = parts.map((part) => part.replace(/[|%]/g, escape)).join("|");
  go({ where: [...conditionsInUrl(), text], page: null });
}

function conditionWords([name, test, value, chosen]) {
  // The value is shown whole, since two long ones may differ anywhere.
  const words = [named(fieldNamed(name, chosen).name), ` ${test} `, named(value, Infinity)];
  return make("span", {}, ...words);
}

// An element for each of the segment's conditions, with "or" between alternatives and "and"
// between the rest.
function joined(elementFor) {
  const word = (text) => make("span", { className: "note" }, ` ${text} `);
  const groups = alternativesIn(view.conditions);
  return groups.flatMap((group, place) => {
    const parts = group.flatMap((condition) => [word("or"), elementFor(condition)]).slice(1);
    if (group.length > 1 && groups.length > 1) {
      parts.unshift(word("("));
      parts.push(word(")"));
    }
    return place ? [word("and"), ...parts] : parts;
  });
}

function removalButton(condition) {
  const words = conditionWords(condition);
  const chip = button(make("span", {}, words, " ✕"), () => {
    const fitting = conditionsInUrl().filter((text) => fitsPage(readCondition(text)));
    go({ where: fitting.filter((_, n) => view.conditions[n] !== condition), page: null });
    $("field").focus();
  });
  chip.setAttribute("aria-label", `Remove the condition: ${words.textContent}`);
  return chip;
}

// The conditions stand under the form that adds them, and again above the list that they narrow.
function showConditions() {
  const isPart = view.conditions.length > 0;
  $("conditions").replaceChildren(...joined(removalButton));
  $("narrowed").hidden = !isPart;
  $("narrowed-by").replaceChildren(...joined(conditionWords));
  $("unknown").hidden = !view.unknown;
  const flags = isPart && segmentOf(view.conditions).length ? whereFlags(view.conditions) : null;
  $("flags").textContent = flags;
  $("flags").parentElement.hidden = !flags;
}

const sizesOver = (rows, chosen) =>
  features.map((_, feature) => mean(rows, (row) => Math.abs(contribution(feature, row, chosen))));
const sizesInAll = remembered((chosen) => sizesOver(everyRow, chosen));
const typicalMargin = (feature, rows, chosen) =>
  Math.sqrt(mean(rows, (row) => margin(feature, row, chosen) ** 2));

const showImportance = remembered((conditions, chosen) => {
  const rows = segmentOf(conditions),
    isPart = conditions.length > 0,
    counts = rows.some((row) => data.weights[row]);
  const inAll = sizesInAll(chosen),
    sizes = isPart ? sizesOver(rows, chosen) : inAll;
  const ranked = counts ? range(features.length).sort((a, b) => sizes[b] - sizes[a]) : [];
  const digits = digitsFor(sizes),
    push = (feature) => mean(rows, (row) => contribution(feature, row, chosen));
  const line = (name, some) => {
    const total = (of) => some.reduce((sum, feature) => sum + of(feature), 0);
    const isOne = typeof name !== "string";
    return [
      name,
      digits.plain(total((n) => sizes[n])),
      isOne ? bar("", 0, sizes[some[0]] / (sizes[ranked[0]] || 1)) : "",
      ...(isPart ? [digits.plain(total((n) => inAll[n])), toned(digits, total(push))] : []),
      isOne && data.margins ? digits.margin(typicalMargin(some[0], rows, chosen)) : "",
    ];
  };
  const lines = ranked.slice(0, data.top).map((n) =>
    line(
      button(named(features[n].name), () => pickFeature(n)),
      [n],
    ),
  );
  const rest = ranked.slice(data.top);
  if (rest.length) lines.push(line(`(${count(rest.length, "other feature")})`, rest));
  const columns = [["Feature"], ["Importance", "amount"], ["", "bars optional"]];
  if (isPart) columns.push(["In all rows", "amount"], ["Signed mean", "amount"]);
  if (data.margins) columns.push(["Typical error", "amount quiet optional"]);
  $("importance").classList.toggle("of-segment", isPart);
  fill($("importance"), columns, lines);
  const average = (some) => digits.plain(mean(some, (row) => prediction(row, chosen)));
  const start = isPart ? `${whole(rows.length)} of the` : "All",
    against = isPart ? `, against ${average(everyRow)} for all` : "";
  $("segment").textContent = !rows.length
    ? "No row on this page meets these conditions."
    : `${start} ${count(size, "row")} on this page.` +
      (counts ? ` Their mean ${scoreWords(chosen)} is ${average(rows)}${against}.` : "");
});

// One feature up close

function pickFeature(feature) {
  go({ feature: features[feature].name });
  $("feature").focus({ preventScroll: true });
  $("feature").scrollIntoView();
}

const showScatter = remembered((conditions, chosen, feature, colour, width) => {
  const segment = segmentOf(conditions),
    column = data.columns[data.drawnBy[feature]];
  const rows = [...segment].sort((a, b) => scrambled(a) - scrambled(b)).slice(0, MOST_DOTS);
  const sizeOf = (row) => contribution(feature, row, chosen),
    digits = digitsFor(rows.map(sizeOf));
  const partner = colour ? placeOf(features, colour) : classes[chosen ?? 0].colours[feature];
  const by = data.columns[data.drawnBy[partner]],
    colours = colouring(by);
  const marks = colours.key.map(([name, background]) => {
    const mark = make("i", {});
    mark.style.background = background;
    return make("span", {}, mark, named(name, 60));
  });
  $("key").replaceChildren(...(by ? [make("span", {}, named(by.name, 60), ":")] : []), ...marks);
  // A level of a few rows must be stronger to show than a common one.
  const strength = (own) => (Math.abs(mean(own, sizeOf)) || 0) * Math.min(own.length, 5);
  const levels = isContinuous(column) ? null : grouped(column, segment, MOST_LEVELS, strength);
  $("scatter").replaceChildren(scatter(width, column, rows, sizeOf, colours.of, levels));
  $("scatter-title").replaceChildren(
    `Contribution to the ${scoreWords(chosen)} (${levels ? "across" : "up"}), by `,
    named(column.name),
  );
  $("scatter").onmouseover = ({ target }) => {
    if (!target.dataset.place || target.firstChild) return;
    const row = Number(target.dataset.place);
    const cells = [...new Set([column, by ?? column])].map(
      (each) => `${each.name} = ${shown(valueOf(each, row))}`,
    );
    const figure = `contribution ${digits.signed(sizeOf(row))} ${digits.margin(margin(feature, row, chosen))}`;
    target.append(shape("title", {}, [rowName(row), ...cells, figure].join("\n")));
  };
  const all = segment.length;
  $("scatter-note").textContent = [
    rows.length < all ? `A random ${whole(rows.length)} of ${count(all, "row")} are drawn.` : "",
    data.margins && all
      ? `A dot is typically ${digits.margin(typicalMargin(feature, rows, chosen) || 0)}.`
      : "",
    all
      ? `Each dot is a row${conditions.length ? " of the segment" : ""}; click one to open it.`
      : "The segment has no rows.",
  ].join(" ");
});

// The whole view

function show() {
  view = readView();
  const { conditions, chosen } = view,
    listed = listOf(conditions, view.sought, view.order, chosen),
    open = openRow(listed);
  $("class").value = classes[chosen]?.name ?? "";
  if ($("search").value !== view.sought) $("search").value = view.sought;
  $("order").value = view.order;
  $("feature").value = features[view.feature].name;
  $("colour").value = view.colour;
  showList(listed, open);
  showRow(open);
  showConditions();
  showImportance(conditions, chosen);
  const width = Math.max($("scatter").clientWidth, NARROWEST_PLOT);
  showScatter(conditions, chosen, view.feature, view.colour, width);
}

const submitted = (action) => (event) => (event.preventDefault(), action());
const ranked = data.ranked.map((feature) => [features[feature].name]);
const inGroups = data.columns.slice(features.length).map((column) => [column.name]);
offer($("class"), [
  ...(data.byPrediction ? [["", "As predicted"]] : []),
  ...classes.map((each) => [each.name ?? ""]),
]);
offer($("field"), [
  ...ranked,
  ...inGroups,
  [PREDICTION],
  ...(data.byPrediction ? [[PREDICTED]] : []),
]);
offer($("feature"), ranked);
offer($("colour"), [["", "(automatic)"], ["(nothing)"], ...ranked]);
$("class").parentElement.hidden = classes.length < 2;
$("named").hidden = !data.named.length;
$("named").append(...data.named.map((row) => button(named(rowName(row), 60), () => pickRow(row))));
$("class").onchange = () => go({ class: $("class").value });
$("order").onchange = () => go({ sort: $("order").value, page: null });
// A search is one step, however many letters it takes.
$("search").oninput = () =>
  go({ find: $("search").value, row: null, page: null }, view.sought !== "" && view.row === null);
$("find").onsubmit = submitted(() => {
  const [first] = listOf(view.conditions, view.sought, view.order, view.chosen);
  if (first !== undefined) pickRow(first);
});
$("field").onchange = showTests;
$("level-search").oninput = showLevels;
$("to-segment").onclick = () => {
  $("field").focus({ preventScroll: true });
  $("filter").previousElementSibling.scrollIntoView();
};
$("test").onchange = showValueInput;
$("filter").onsubmit = submitted(() => {
  // Adding a condition may lengthen the list above, which must not move the form.
  const before = $("filter").getBoundingClientRect().top;
  addCondition();
  scrollBy(0, $("filter").getBoundingClientRect().top - before);
  $("conditions").scrollIntoView({ block: "nearest" });
});
$("feature").onchange = () => go({ feature: $("feature").value });
$("colour").onchange = () => go({ colour: $("colour").value });
$("scatter").onclick = ({ target }) =>
  target.dataset.place && pickRow(Number(target.dataset.place));
addEventListener("hashchange", () => {
  const before = view.row;
  show();
  if (view.row !== null && view.row !== before) revealRow();
});
addEventListener("resize", show);

$("explore").hidden = false;
show();
showTests();
$("loading").remove();
if (view.row !== null) revealRow();
