// The conditions that choose a segment. They keep the rows that `--where` keeps, by the rules of
// runtime/conditions.py, and each can be written as that flag.
// A condition is { name, test, value, chosenClass }: a field's name, a key of TESTS, the value as
// text, and the class that a condition on the prediction is about.

const PREDICTION = "(prediction)";
const PREDICTED = "(predicted class)";
const TESTS = new Map([
  ["is at least", { op: ">=", holds: (value, limit) => value !== null && value >= limit }],
  ["is at most", { op: "<=", holds: (value, limit) => value !== null && value <= limit }],
  ["is above", { op: ">", holds: (value, limit) => value !== null && value > limit }],
  ["is below", { op: "<", holds: (value, limit) => value !== null && value < limit }],
  ["is", { op: "=", holds: (value, limit) => value === limit }],
  ["is not", { op: "!=", holds: (value, limit) => value !== limit }],
  ["is blank", { op: "=", holds: (value) => value === null, isAboutBlanks: true }],
  ["is not blank", { op: "!=", holds: (value) => value !== null, isAboutBlanks: true }],
]);
const isOrdering = (test) => !["=", "!="].includes(TESTS.get(test).op);

// What a condition can be about: a column or the prediction. `read` gives a row's value in the
// form in which it is compared, and `readLimit` gives the condition's own value in that form.
function fieldNamed(name, chosenClass) {
  if (name === PREDICTION) {
    return {
      name: scoreWords(chosenClass),
      kind: "number",
      writtenName: chosenClass === defaultClass ? data.writtenPrediction : null,
      read: (row) => prediction(row, chosenClass),
      readLimit: Number,
    };
  }
  if (name === PREDICTED && data.predicted) {
    const values = classes.map((described) => described.name);
    const read = (row) => values[data.predicted[row]];
    return { name: "predicted class", kind: "level", values, read, readLimit: String };
  }
  const column = data.columns.find((candidate) => candidate.name === name);
  if (!column) return undefined;
  const comparable = {
    // The 32-bit float that prints as 0.3 lies above the 64-bit one, so both sides are rounded.
    number: column.isSingle ? Math.fround : Number,
    date: (text) => text.slice(0, 10), // A day means the whole day.
    level: String,
  }[column.kind];
  const read = (row) => (column.codes[row] ? comparable(valueOf(column, row)) : null);
  return { ...column, read, readLimit: comparable };
}

// Whether a condition from a link can be tested on this page.
function fitsPage({ name, test, value, chosenClass }) {
  const field = fieldNamed(name, chosenClass);
  if (!field || !TESTS.has(test)) return false;
  if (TESTS.get(test).isAboutBlanks) return true;
  if (field.kind === "level") return !isOrdering(test);
  if (field.kind === "date") return /^\d{4}-\d\d-\d\d$/.test(value);
  return value.trim() !== "" && Number.isFinite(Number(value));
}

// The conditions in groups, of each of which a row must meet one. Several of "is" on one column
// are alternatives, and any other condition stands alone.
function alternativesIn(conditions) {
  const groups = new Map();
  for (const condition of conditions) {
    const { name, test } = condition;
    const key = TESTS.get(test).op === "=" && name !== PREDICTION ? name : condition;
    groups.set(key, [...(groups.get(key) ?? []), condition]);
  }
  return [...groups.values()];
}

// A function that says whether a row meets the condition.
function rowTest({ name, test, value, chosenClass }) {
  const field = fieldNamed(name, chosenClass);
  const limit = field.readLimit(value);
  const { holds } = TESTS.get(test);
  return (row) => holds(field.read(row), limit);
}

function rowsMeeting(conditions) {
  const groups = alternativesIn(conditions).map((group) => group.map(rowTest));
  return everyRow.filter((row) => groups.every((tests) => tests.some((meets) => meets(row))));
}

// A condition's value as `--where` takes it, or null if no flag would keep the same rows.
function writtenValue({ name, test, value }, field) {
  if (TESTS.get(test).isAboutBlanks) return "";
  if (field.kind === "date") return value;
  if (field.kind === "level") {
    const written = field.writtenValues[field.values.indexOf(value)];
    return written === undefined ? value : written;
  }
  // The command tells longer whole numbers apart, which the page's floats cannot.
  if (!isOrdering(test) && Math.abs(Number(value)) > Number.MAX_SAFE_INTEGER) return null;
  const digits = String(Number(value));
  return name === PREDICTION ? digits : digits.replace(".", data.decimal);
}

// The condition as `--where` takes it, such as "age>=30", or null if no flag can say it.
function writtenCondition(condition) {
  const { name, test, chosenClass } = condition;
  const field = fieldNamed(name, chosenClass);
  const value = field.writtenName ? writtenValue(condition, field) : null;
  return value === null ? null : field.writtenName + TESTS.get(test).op + value;
}

// The text as one word of a POSIX shell, quoted if it must be.
const shellWord = (text) =>
  /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`;

// The flags that keep this segment of the whole table, or null if there are none.
function whereFlags(conditions) {
  const isEquality = ({ test }) => TESTS.get(test).op === "=";
  const narrowed = conditions
    .filter(isEquality)
    .map(({ name, chosenClass }) => fieldNamed(name, chosenClass).writtenName);
  // The command would take the report's own `=` on such a column as one more alternative. An
  // alternative that the report's conditions had ruled out must not come back either.
  const inherited = data.where.filter(({ equates }) => !equates || !narrowed.includes(equates));
  const isRuledOut = (condition) =>
    inherited.length < data.where.length &&
    isEquality(condition) &&
    !everyRow.some(rowTest(condition));
  const texts = [
    ...inherited.map(({ text }) => text),
    ...conditions.filter((condition) => !isRuledOut(condition)).map(writtenCondition),
  ];
  return texts.includes(null) ? null : texts.map((text) => `--where ${shellWord(text)}`).join(" ");
}
