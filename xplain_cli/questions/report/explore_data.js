// The rows of `report --explore`, and the words for their figures. explore.py describes the data.
// Rows, features and classes go by their positions in it. A `chosenClass` of null stands for each
// row's own predicted class.

const range = (length) => Array.from({ length }, (_, index) => index);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

// Unpacks the page's data into its header, with each array added under its name.
async function load(text) {
  const binary = atob(text);
  const packed = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) packed[index] = binary.charCodeAt(index);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const bytes = await new Response(stream).arrayBuffer();
  let end = 4 + new DataView(bytes).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(bytes.slice(4, end)));
  const types = { float64: Float64Array, float32: Float32Array, uint16: Uint16Array };
  for (const [name, type, byteLength] of header.arrays) {
    header[name] = new types[type](bytes.slice(end, end + byteLength));
    end += byteLength;
  }
  return header;
}

const data = await load(document.getElementById("data").textContent);
const { classes } = data;
const rowCount = data.rows.length;
const everyRow = range(rowCount);
const defaultClass = data.byPrediction ? null : 0;
const features = data.columns.slice(0, data.drawnBy.length);
data.columns.forEach((column, index) => {
  column.codes = data.codes.subarray(index * rowCount, (index + 1) * rowCount);
  if (column.kind === "number") column.values = data.numbers.subarray(...column.values);
});

// A cell's value, or null if it is blank. Its code is 0 for a blank, or else counts from 1.
const valueOf = (column, row) => (column.codes[row] ? column.values[column.codes[row] - 1] : null);
const classOf = (row, chosenClass) => chosenClass ?? data.predicted[row];
const baseline = (row, chosenClass) => data.baselines[classOf(row, chosenClass) * rowCount + row];
const prediction = (row, chosenClass) =>
  data.predictions[classOf(row, chosenClass) * rowCount + row];

function contribution(feature, row, chosenClass) {
  const line = classOf(row, chosenClass) * features.length + feature;
  return data.unit * data.contributions[line * rowCount + row];
}

// A contribution's ±. One place past the last feature is that of all but the row's largest ones.
function margin(feature, row, chosenClass) {
  const line = classOf(row, chosenClass) * (features.length + 1) + feature;
  return data.unit * (data.margins?.[line * rowCount + row] ?? 0);
}

const scoreWords = (chosenClass) =>
  chosenClass === null ? data.predictedScore : classes[chosenClass].score;

// The weighted mean of `figureOf(row)`.
// A row that was added by name has a weight of 0, since it is no part of the random sample.
function mean(rows, figureOf) {
  let total = 0;
  let mass = 0;
  for (const row of rows) {
    total += data.weights[row] * figureOf(row);
    mass += data.weights[row];
  }
  return total / mass;
}

// Words and figures, as in wording.py

const withCommas = (number) => number.toLocaleString("en-US");
const count = (number, noun) => `${withCommas(number)} ${noun}${number === 1 ? "" : "s"}`;
const valueText = (value) => String(value ?? "(blank)");
const rowName = (row) => `Row ${data.rows[row]}${data.ids?.[row] ? `: ${data.ids[row]}` : ""}`;

// Functions that write figures with one number of decimals, which suits the largest of these sizes.
function digitsFor(sizes) {
  const largest = sizes.reduce((most, size) => Math.max(most, Math.abs(size) || 0), 0) || 0.1;
  const places = Math.max(0, (largest < 1 ? 2 : 3) - Math.floor(Math.log10(largest)));
  const fixed = { minimumFractionDigits: places, maximumFractionDigits: places };
  function format(signDisplay) {
    if (largest >= 1e-5 && largest < 1e11) {
      return new Intl.NumberFormat("en-US", { ...fixed, signDisplay }).format;
    }
    const showsPlus = signDisplay === "exceptZero";
    return (number) => (showsPlus && number > 0 ? "+" : "") + number.toExponential(2);
  }
  const plain = format("negative");
  return {
    plain,
    signed: format("exceptZero"),
    margin: (number) => (data.margins ? `±${plain(number)}` : ""),
  };
}

// The text in at most `width` letters, with an ellipsis in its middle.
function shorten(text, width) {
  const letters = [...text];
  const tail = Math.floor((width - 1) / 3);
  if (letters.length <= width) return text;
  return `${letters.slice(0, width - 1 - tail).join("")}…${letters.slice(-tail).join("")}`;
}

// Shortens the texts. Those that would then look alike show the part in which they differ.
function shortenApart(texts, width) {
  const labels = texts.map((text) => shorten(text, width));
  const alike = new Map(labels.map((label) => [label, []]));
  labels.forEach((label, place) => alike.get(label).push(place));
  for (const places of alike.values()) {
    if (places.length < 2) continue;
    // Once sorted, a text shares its longest start with one of its two neighbours.
    places.sort((a, b) => (texts[a] < texts[b] ? -1 : 1));
    const spelled = places.map((place) => [...texts[place]]);
    spelled.forEach((letters, n) => {
      const neighbours = [spelled[n - 1] ?? [], spelled[n + 1] ?? []];
      const differsAt = Math.max(...neighbours.map((other) => sharedStart(letters, other)));
      labels[places[n]] = excerpt(letters, differsAt, width);
    });
  }
  return labels;
}

function sharedStart(letters, others) {
  const first = letters.findIndex((letter, place) => letter !== others[place]);
  return first < 0 ? letters.length : first;
}

// A text's start, and then the part around one place in it.
function excerpt(letters, place, width) {
  const head = Math.floor(width / 4);
  const start = Math.max(head, place - head);
  const end = start + width - head - 2;
  return (
    letters.slice(0, head).join("") +
    (start > head ? "…" : "") +
    letters.slice(start, end).join("") +
    (end < letters.length ? "…" : "")
  );
}
