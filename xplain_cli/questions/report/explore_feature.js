// One feature up close: the scatter plot of the segment's rows, with its title, key and note.

const MOST_DOTS = 3000; // More would be slow to draw, and would lie over each other.
const MOST_LEVELS = 20; // strips in one plot
const FEW_ROWS = 5; // A level with fewer rows must be stronger than a common one to get a strip.

function pickFeature(feature) {
  go({ feature: features[feature].name });
  $("feature").focus({ preventScroll: true });
  $("feature").scrollIntoView();
}

// `colour` names the feature to colour by. If it is empty, the one that explore.py chose is used.
const showScatter = remembered((conditions, chosenClass, feature, colour, width) => {
  const segment = segmentOf(conditions);
  const rows = [...segment].sort((a, b) => scrambled(a) - scrambled(b)).slice(0, MOST_DOTS);
  const column = data.columns[data.drawnBy[feature]];
  const contributionOf = (row) => contribution(feature, row, chosenClass);
  const digits = digitsFor(rows.map(contributionOf));

  const partner = colour ? placeOf(features, colour) : classes[chosenClass ?? 0].colours[feature];
  const colourColumn = data.columns[data.drawnBy[partner]]; // undefined if there is no partner
  const colours = colouring(colourColumn);
  showKey(colourColumn, colours.key);

  const strength = (levelRows) =>
    (Math.abs(mean(levelRows, contributionOf)) || 0) * Math.min(levelRows.length, FEW_ROWS);
  const levels = isContinuous(column) ? null : grouped(column, segment, MOST_LEVELS, strength);
  $("scatter").replaceChildren(scatter(width, column, rows, contributionOf, colours.of, levels));
  $("scatter-title").replaceChildren(
    `Contribution to the ${scoreWords(chosenClass)} (${levels ? "across" : "up"}), by `,
    userText(column.name),
  );

  // A dot gets its tooltip when the pointer first reaches it.
  $("scatter").onmouseover = ({ target }) => {
    if (!target.dataset.place || target.firstChild) return;
    const row = Number(target.dataset.place);
    const described = [...new Set([column, colourColumn ?? column])];
    const values = described.map((field) => `${field.name} = ${valueText(valueOf(field, row))}`);
    const error = digits.margin(margin(feature, row, chosenClass));
    const figure = `contribution ${digits.signed(contributionOf(row))} ${error}`;
    target.append(svgElement("title", {}, [rowName(row), ...values, figure].join("\n")));
  };

  const total = segment.length;
  const notes = [];
  if (rows.length < total) {
    notes.push(`A random ${withCommas(rows.length)} of ${count(total, "row")} are drawn.`);
  }
  if (data.margins && total) {
    const typical = typicalMargin(feature, rows, chosenClass) || 0;
    notes.push(`A dot is typically ${digits.margin(typical)}.`);
  }
  const among = conditions.length ? " of the segment" : "";
  if (total) notes.push(`Each dot is a row${among}; click one to open it.`);
  else notes.push("The segment has no rows.");
  $("scatter-note").textContent = notes.join(" ");
});

function showKey(colourColumn, key) {
  const entries = key.map(([name, colour]) => {
    const swatch = make("i", {});
    swatch.style.background = colour;
    return make("span", {}, swatch, userText(name, 60));
  });
  if (colourColumn) entries.unshift(make("span", {}, userText(colourColumn.name, 60), ":"));
  $("key").replaceChildren(...entries);
}
