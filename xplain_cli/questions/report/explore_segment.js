// The segment: the form that adds a condition, the conditions in force, and the importance of each
// feature over the rows that meet them.

const FEW_LEVELS = 12; // A longer list does not fit an open menu, and gets a search.
const MOST_OFFERED = 1000; // A longer menu is slow to open.

const chosenField = () => fieldNamed($("field").value, view.chosenClass);

// Resets the form for the chosen field, with only the tests that suit it.
function showTests() {
  const field = chosenField();
  const hasBlanks = everyRow.some((row) => field.read(row) === null);
  const tests = [...TESTS.keys()]
    .filter((test) => field.kind !== "level" || !isOrdering(test))
    .filter((test) => hasBlanks || !TESTS.get(test).isAboutBlanks);
  setOptions(
    $("test"),
    tests.map((test) => [test]),
  );
  $("level-search").value = "";
  Object.assign($("amount"), { type: field.kind === "date" ? "date" : "number", value: "" });
  showLevels();
  showValueInput();
}

// Offers the chosen field's levels that hold the text in the search box.
function showLevels() {
  const field = chosenField();
  const sought = $("level-search").value.trim().toLowerCase();
  const levels = field.kind === "level" ? field.values : [];
  const matching = levels.filter((level) => level.toLowerCase().includes(sought));
  setOptions(
    $("level"),
    matching.slice(0, MOST_OFFERED).map((level) => [level]),
  );
  const left = matching.length - MOST_OFFERED;
  const note = left > 0 ? `(${withCommas(left)} more: search for them)` : "(no value matches)";
  if (left > 0 || !matching.length) {
    $("level").add(Object.assign(new Option(note, ""), { disabled: true }));
  }
}

// Shows the input that the chosen test needs: a menu of levels, a box to type in, or none.
function showValueInput() {
  const field = chosenField();
  const needsValue = !TESTS.get($("test").value).isAboutBlanks;
  const needsLevel = needsValue && field.kind === "level";
  $("level-search").parentElement.hidden = !(needsLevel && field.values.length > FEW_LEVELS);
  setInUse($("level"), needsLevel);
  setInUse($("amount"), needsValue && !needsLevel);
}

// An input that is hidden is also disabled, or the form would still require it.
function setInUse(input, isInUse) {
  input.disabled = !isInUse;
  input.parentElement.hidden = !isInUse;
}

function enteredValue() {
  const { kind } = chosenField();
  if (kind === "level") return $("level").value;
  if (kind === "date") return $("amount").value;
  return String($("amount").valueAsNumber);
}

// Adds the form's condition to the URL.
function addCondition() {
  const name = $("field").value;
  const test = $("test").value;
  const parts = [name, test];
  if (!TESTS.get(test).isAboutBlanks) parts.push(enteredValue());
  if (name === PREDICTION && view.chosenClass !== defaultClass) {
    parts.push(classes[view.chosenClass].name);
  }
  go({ where: [...conditionsInUrl(), conditionText(parts)], page: null });
}

function conditionWords({ name, test, value, chosenClass }) {
  const field = fieldNamed(name, chosenClass);
  // The value is shown whole, since two long ones may differ anywhere.
  return make("span", {}, userText(field.name), ` ${test} `, userText(value, Infinity));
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
    const others = fitting.filter((_, place) => view.conditions[place] !== condition);
    go({ where: others, page: null });
    $("field").focus();
  });
  chip.setAttribute("aria-label", `Remove the condition: ${words.textContent}`);
  return chip;
}

// The conditions stand under the form that adds them, and again above the list that they narrow.
function showConditions() {
  const hasSegment = view.conditions.length > 0;
  $("conditions").replaceChildren(...joined(removalButton));
  $("narrowed").hidden = !hasSegment;
  $("narrowed-by").replaceChildren(...joined(conditionWords));
  $("unknown").hidden = !view.hasUnfitCondition;
  const hasRows = hasSegment && segmentOf(view.conditions).length > 0;
  const flags = hasRows ? whereFlags(view.conditions) : null;
  $("flags").textContent = flags;
  $("flags").parentElement.hidden = !flags;
}

// Each feature's mean absolute contribution over these rows.
const importanceOver = (rows, chosenClass) =>
  features.map((_, feature) =>
    mean(rows, (row) => Math.abs(contribution(feature, row, chosenClass))),
  );
const importanceInAllRows = remembered((chosenClass) => importanceOver(everyRow, chosenClass));

// The root mean square of a feature's ± over these rows.
const typicalMargin = (feature, rows, chosenClass) =>
  Math.sqrt(mean(rows, (row) => margin(feature, row, chosenClass) ** 2));

// Rows that were only added by name have no weight, and so no mean.
const haveWeight = (rows) => rows.some((row) => data.weights[row]);

// Shows the table of importance over the segment, and the sentence above it.
const showImportance = remembered((conditions, chosenClass) => {
  const rows = segmentOf(conditions);
  const hasSegment = conditions.length > 0;
  const inAllRows = importanceInAllRows(chosenClass);
  const importance = hasSegment ? importanceOver(rows, chosenClass) : inAllRows;
  const ranked = haveWeight(rows) ? range(features.length) : [];
  ranked.sort((a, b) => importance[b] - importance[a]);
  const digits = digitsFor(importance);
  const signedMean = (feature) => mean(rows, (row) => contribution(feature, row, chosenClass));

  // The cells up to the bar's, and those that compare a segment, for the sum of some features.
  function lineFor(label, group, barCell) {
    const total = (figures) => digits.plain(sum(group.map((feature) => figures[feature])));
    const cells = [label, total(importance), barCell];
    if (hasSegment) cells.push(total(inAllRows), signedFigure(digits, sum(group.map(signedMean))));
    return cells;
  }
  const lines = ranked.slice(0, data.top).map((feature) => {
    const label = button(userText(features[feature].name), () => pickFeature(feature));
    const share = importance[feature] / (importance[ranked[0]] || 1);
    const cells = lineFor(label, [feature], bar("", 0, share));
    if (data.margins) cells.push(digits.margin(typicalMargin(feature, rows, chosenClass)));
    return cells;
  });
  const rest = ranked.slice(data.top);
  if (rest.length) lines.push(lineFor(`(${count(rest.length, "other feature")})`, rest, ""));

  const columns = [["Feature"], ["Importance", "amount"], ["", "bars optional"]];
  if (hasSegment) columns.push(["In all rows", "amount"], ["Signed mean", "amount"]);
  if (data.margins) columns.push(["Typical error", "amount quiet optional"]);
  $("importance").classList.toggle("of-segment", hasSegment);
  fillTable($("importance"), columns, lines);
  $("segment").textContent = segmentWords(rows, hasSegment, chosenClass, digits);
});

// How many rows the segment has, and their mean prediction.
function segmentWords(rows, hasSegment, chosenClass, digits) {
  if (!rows.length) return "No row on this page meets these conditions.";
  const howMany = hasSegment ? `${withCommas(rows.length)} of the` : "All";
  const counted = `${howMany} ${count(rowCount, "row")} on this page.`;
  if (!haveWeight(rows)) return counted;
  const average = (group) => digits.plain(mean(group, (row) => prediction(row, chosenClass)));
  const against = hasSegment ? `, against ${average(everyRow)} for all` : "";
  return `${counted} Their mean ${scoreWords(chosenClass)} is ${average(rows)}${against}.`;
}
