// The elements that the page is built from. Users' text reaches the page only as text nodes.

const $ = (id) => document.getElementById(id);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// A user's name or value, shortened. It is isolated, so that Arabic or Hebrew does not reorder what
// is beside it, and it may break after an underscore or before a capital.
function userText(text, width = 120) {
  const [first, ...others] = shorten(text, width).split(/(?<=_)|(?<=[a-z])(?=[A-Z])/);
  return make("bdi", {}, first, ...others.flatMap((part) => [make("wbr", {}), part]));
}

const button = (content, onclick) => make("button", { type: "button", onclick }, content);

// The CSS class that colours a number by its sign.
function signClass(number) {
  if (number > 0) return "up";
  return number < 0 ? "down" : "";
}

const signedFigure = (digits, number) =>
  make("span", { className: `figure ${signClass(number)}` }, digits.signed(number));

// `start` and `width` are shares of the cell's width.
function bar(className, start, width) {
  const element = make("div", { className: `bar ${className}` });
  Object.assign(element.style, { marginLeft: `${100 * start}%`, width: `${100 * width}%` });
  return element;
}

// Replaces a menu's options. A choice is [value], or [value, text] if the text to show differs.
function setOptions(select, choices) {
  const texts = choices.map(([value, text]) => text ?? value);
  const labels = shortenApart(texts, 70);
  select.replaceChildren(...choices.map(([value], place) => new Option(labels[place], value)));
}

// Replaces a table's contents, and returns its rows below the titles. A column is [title] or
// [title, CSS class], and a line is a list of cells, which may stop short.
function fillTable(table, columns, lines) {
  function tableRow(tag, cells) {
    const elements = columns.map(([, className], place) =>
      make(tag, { className: className ?? "" }, cells[place] ?? ""),
    );
    return make("tr", {}, ...elements);
  }
  const titles = columns.map(([title]) => title);
  const body = make("tbody", {}, ...lines.map((cells) => tableRow("td", cells)));
  table.replaceChildren(make("thead", {}, tableRow("th", titles)), body);
  table.hidden = !lines.length;
  return [...body.rows];
}
