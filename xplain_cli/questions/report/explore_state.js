// The state of the page. All of it is in the URL's fragment: a control changes that with `go`, and
// `show` then redraws the page from it.

// For each way to sort, what a row's prediction is multiplied by to give its key.
const ORDERS = new Map([
  ["high", -1],
  ["low", 1],
  ["row", 0],
]);

let view; // what `readView` last gave

const placeOf = (items, name) => items.findIndex((item) => item.name === name);
const urlParameters = () => new URLSearchParams(location.hash.slice(1));
const conditionsInUrl = () => urlParameters().getAll("where");

// In the URL, a condition's parts are joined by "|". So "|" and "%" inside them are escaped.
const conditionText = (parts) => parts.map((part) => part.replace(/[|%]/g, escape)).join("|");

function readCondition(text) {
  const parts = text.split("|").map((part) => part.replace(/%7C|%25/g, unescape));
  const [name, test, value, className] = parts;
  const place = placeOf(classes, className);
  return { name, test, value: value ?? "", chosenClass: place < 0 ? defaultClass : place };
}

// The view that the URL asks for. Whatever does not fit this page gets its default.
function readView() {
  const given = urlParameters();
  const chosenClass = placeOf(classes, given.get("class") ?? undefined);
  const conditions = conditionsInUrl().map(readCondition);
  const fitting = conditions.filter(fitsPage);
  const feature = placeOf(features, given.get("feature"));
  return {
    chosenClass: chosenClass < 0 ? defaultClass : chosenClass,
    row: given.get("row"), // the open row's number in the file, as text
    search: given.get("find") ?? "",
    order: ORDERS.has(given.get("sort")) ? given.get("sort") : "high",
    page: Math.max(0, Math.floor(given.get("page")) - 1) || 0, // The URL counts from 1.
    conditions: fitting,
    hasUnfitCondition: fitting.length < conditions.length,
    feature: feature < 0 ? data.ranked[0] : feature,
    colour: given.get("colour") ?? "",
  };
}

// Sets these parameters in the URL, and redraws. A value may be a list, and null removes one.
// Each change is a step that Back undoes, unless it `replaces` the last.
function go(changes, replaces = false) {
  const given = urlParameters();
  given.sort();
  const before = String(given);
  for (const [name, value] of Object.entries(changes)) {
    given.delete(name);
    for (const text of new Set([value ?? []].flat())) {
      if (text !== "") given.append(name, text);
    }
  }
  given.sort();
  if (String(given) !== before) {
    if (replaces) history.replaceState(null, "", `#${given}`);
    else history.pushState(null, "", `#${given}`);
  }
  show();
}

// Wraps a function so that it runs again only when its arguments differ from those of last time.
function remembered(work) {
  let lastKey;
  let lastResult;
  return (...inputs) => {
    const key = JSON.stringify(inputs);
    if (key !== lastKey) {
      lastKey = key;
      lastResult = work(...inputs);
    }
    return lastResult;
  };
}

// The segment: the rows that meet these conditions.
const segmentOf = remembered(rowsMeeting);
