// The list of rows, and the waterfall of the row that is open.

const ROWS_PER_PAGE = 10;

// How well a row fits a search, from 0 for not at all. The id itself fits best, then the row's
// number, and then an id that holds the text.
function searchFit(row, sought) {
  const id = data.ids?.[row].trim().toLowerCase() ?? "";
  if (id === sought) return 3;
  if (String(data.rows[row]) === sought) return 2;
  return id.includes(sought) ? 1 : 0;
}

// The rows to list, in order. A search looks at every row, and otherwise the segment is listed.
const listedRows = remembered((conditions, search, order, chosenClass) => {
  const sought = search.trim().toLowerCase();
  const fits = everyRow.map((row) => (sought ? searchFit(row, sought) : 1));
  const keys = everyRow.map((row) => ORDERS.get(order) * prediction(row, chosenClass));
  const rows = (sought ? everyRow : segmentOf(conditions)).filter((row) => fits[row]);
  return rows.sort((a, b) => fits[b] - fits[a] || keys[a] - keys[b] || data.rows[a] - data.rows[b]);
});

// The features' positions, from the largest absolute contribution in this row.
function featuresBySize(row) {
  const sizes = features.map((_, feature) =>
    Math.abs(contribution(feature, row, view.chosenClass)),
  );
  return range(features.length).sort((a, b) => sizes[b] - sizes[a]);
}

// Scrolls to the open row. On a narrow screen it lies below the list, out of sight.
function revealRow() {
  const { top } = $("row-title").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) $("row-title").scrollIntoView();
}

function pickRow(row) {
  go({ row: data.rows[row] });
  $("row-title").focus({ preventScroll: true });
  revealRow();
}

const rowButton = (row) => button(userText(rowName(row), 60), () => pickRow(row));

// Shows the present page of the listed rows, and marks the one that is open.
function showList(listed, open) {
  const total = listed.length;
  const lastPage = Math.max(0, Math.ceil(total / ROWS_PER_PAGE) - 1);
  const page = Math.min(view.page, lastPage);
  const start = page * ROWS_PER_PAGE;
  const rows = listed.slice(start, start + ROWS_PER_PAGE);

  const columns = [["Row"], [predictionTitle(), "amount"], ["Largest contribution", "optional"]];
  fillTable($("rows"), columns, listLines(rows)).forEach((line, place) =>
    line.setAttribute("aria-current", rows[place] === open),
  );
  linkToPage($("earlier"), page - 1, total);
  linkToPage($("later"), page + 1, total);
  const shown = `${withCommas(start + 1)} to ${withCommas(start + rows.length)}`;
  $("found").textContent = total
    ? `${shown} of ${count(total, "row")}${whereListed()}.`
    : `No row${whereListed()}.`;
}

// For each row, the cells with its name, its prediction and its largest contribution.
function listLines(rows) {
  const { chosenClass } = view;
  const largest = rows.map((row) => featuresBySize(row)[0]);
  const contributions = rows.map((row, place) => contribution(largest[place], row, chosenClass));
  const digits = digitsFor(contributions);
  return rows.map((row, place) => {
    const feature = features[largest[place]];
    const name = userText(feature.name, 40);
    const value = userText(valueText(valueOf(feature, row)), 30);
    const figure = signedFigure(digits, contributions[place]);
    const predictedClass =
      chosenClass === null ? [userText(classes[data.predicted[row]].name, 30), " "] : [];
    return [
      rowButton(row),
      make("span", {}, ...predictedClass, digits.plain(prediction(row, chosenClass))),
      make("span", {}, name, " = ", value, " (", figure, ")"),
    ];
  });
}

function predictionTitle() {
  if (view.chosenClass === null) return "Predicted class";
  const { words } = classes[view.chosenClass];
  return words ? make("span", {}, "Prediction for ", userText(words, 40)) : "Prediction";
}

function linkToPage(pageButton, page, rowsListed) {
  const exists = page >= 0 && page * ROWS_PER_PAGE < rowsListed;
  pageButton.setAttribute("aria-disabled", !exists);
  pageButton.onclick = () => exists && go({ page: page ? page + 1 : null });
}

// The end of the sentence that counts the listed rows.
function whereListed() {
  const hasSegment = view.conditions.length > 0;
  if (view.search.trim()) return hasSegment ? " found, in or out of the segment" : " found";
  return hasSegment ? " in the segment" : "";
}

// The row to open: the URL's, or else the author's first choice, or else the first listed.
// It is -1 if there is no such row.
function rowToOpen(listed) {
  if (view.row !== null) return data.rows.findIndex((number) => String(number) === view.row);
  const isUntouched = !view.search.trim() && !view.conditions.length;
  if (isUntouched && data.named.length) return data.named[0];
  return listed[0] ?? -1;
}

// Shows one row's waterfall and its full table, or says why there is none.
function showRow(row) {
  $("row").hidden = row < 0;
  if (row < 0) {
    $("row-title").textContent =
      view.row === null ? "No row to show" : `Row ${view.row} is not on this page`;
    return;
  }
  const { chosenClass } = view;
  const ends = { baseline: baseline(row, chosenClass), prediction: prediction(row, chosenClass) };
  const everyStep = featuresBySize(row).map((feature) => ({
    name: features[feature].name,
    value: valueText(valueOf(features[feature], row)),
    size: contribution(feature, row, chosenClass),
    margin: margin(feature, row, chosenClass),
  }));
  const steps = everyStep.slice(0, data.top);
  const rest = everyStep.slice(data.top);
  if (rest.length) {
    steps.push({
      name: `(${count(rest.length, "other feature")})`,
      size: sum(rest.map((step) => step.size)),
      margin: margin(features.length, row, chosenClass),
    });
  }
  const digits = digitsFor(steps.map((step) => step.size));
  showWaterfall(steps, ends, digits);
  showEveryFigure(everyStep, ends, digits);

  const { words, caption } = classes[classOf(row, chosenClass)];
  $("row-title").replaceChildren(userText(rowName(row)));
  if (words) $("row-title").append(" · ", userText(words));
  $("outside").hidden = segmentOf(view.conditions).includes(row);
  $("row-note").textContent = caption;
}

function contributionColumns() {
  const columns = [["Contribution", "amount"]];
  if (data.margins) columns.push(["", "amount quiet"]);
  return columns;
}

// Draws the steps' bars end to end, between marks for the baseline and the prediction.
function showWaterfall(steps, ends, digits) {
  const levels = [ends.baseline];
  for (const step of steps) levels.push(levels.at(-1) + step.size);
  const low = Math.min(...levels);
  const span = Math.max(...levels) - low || 1;

  const markLine = (name, level) => [
    make("b", {}, name),
    bar("mark", (level - low) / span, 0),
    make("b", {}, digits.plain(level)),
  ];
  const stepLines = steps.map((step, place) => {
    const label = make("span", {}, userText(step.name));
    if (step.value !== undefined) label.append(" = ", userText(step.value, 80));
    const left = Math.min(levels[place], levels[place + 1]);
    return [
      label,
      bar(signClass(step.size), (left - low) / span, Math.abs(step.size) / span),
      signedFigure(digits, step.size),
      digits.margin(step.margin),
    ];
  });
  fillTable(
    $("waterfall"),
    [["Feature"], ["", "bars"], ...contributionColumns()],
    [markLine("Baseline", ends.baseline), ...stepLines, markLine("Prediction", ends.prediction)],
  );
}

function showEveryFigure(steps, ends, digits) {
  const stepLines = steps.map((step) => [
    userText(step.name, 300),
    userText(step.value, 300),
    signedFigure(digits, step.size),
    digits.margin(step.margin),
  ]);
  fillTable(
    $("figures"),
    [["Feature"], ["Value"], ...contributionColumns()],
    [
      ["Baseline", "", digits.plain(ends.baseline)],
      ...stepLines,
      ["Prediction", "", digits.plain(ends.prediction)],
    ],
  );
}
