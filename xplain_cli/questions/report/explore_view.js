// The whole page: draws each part from the URL, connects the controls, and starts.

const NARROWEST_PLOT = 200; // In pixels. A hidden window has no width at all.

function show() {
  view = readView();
  const { conditions, chosenClass } = view;
  $("class").value = classes[chosenClass]?.name ?? "";
  if ($("search").value !== view.search) $("search").value = view.search;
  $("order").value = view.order;
  $("feature").value = features[view.feature].name;
  $("colour").value = view.colour;

  const listed = listedRows(conditions, view.search, view.order, chosenClass);
  const open = rowToOpen(listed);
  showList(listed, open);
  showRow(open);
  showConditions();
  showImportance(conditions, chosenClass);
  const width = Math.max($("scatter").clientWidth, NARROWEST_PLOT);
  showScatter(conditions, chosenClass, view.feature, view.colour, width);
}

function fillMenus() {
  const classChoices = classes.map(({ name }) => [name ?? ""]);
  const featureChoices = data.ranked.map((feature) => [features[feature].name]);
  const groupMembers = data.columns.slice(features.length).map(({ name }) => [name]);
  const fieldChoices = [...featureChoices, ...groupMembers, [PREDICTION]];
  if (data.byPrediction) {
    classChoices.unshift(["", "As predicted"]);
    fieldChoices.push([PREDICTED]);
  }
  setOptions($("class"), classChoices);
  setOptions($("field"), fieldChoices);
  setOptions($("feature"), featureChoices);
  setOptions($("colour"), [["", "(automatic)"], ["(nothing)"], ...featureChoices]);
  $("class").parentElement.hidden = classes.length < 2;
  $("named").hidden = !data.named.length;
  $("named").append(...data.named.map(rowButton));
}

function connectList() {
  $("class").onchange = () => go({ class: $("class").value });
  $("order").onchange = () => go({ sort: $("order").value, page: null });
  $("search").oninput = () => {
    // A search is one step for Back, however many letters it takes.
    const isSameSearch = view.search !== "" && view.row === null;
    go({ find: $("search").value, row: null, page: null }, isSameSearch);
  };
  $("find").onsubmit = (event) => {
    event.preventDefault();
    const [first] = listedRows(view.conditions, view.search, view.order, view.chosenClass);
    if (first !== undefined) pickRow(first);
  };
}

function connectSegment() {
  $("field").onchange = showTests;
  $("test").onchange = showValueInput;
  $("level-search").oninput = showLevels;
  $("to-segment").onclick = () => {
    $("field").focus({ preventScroll: true });
    $("filter").previousElementSibling.scrollIntoView();
  };
  $("filter").onsubmit = (event) => {
    event.preventDefault();
    // Adding a condition may lengthen the list above, which must not move the form.
    const before = $("filter").getBoundingClientRect().top;
    addCondition();
    scrollBy(0, $("filter").getBoundingClientRect().top - before);
    $("conditions").scrollIntoView({ block: "nearest" });
  };
}

function connectScatter() {
  $("feature").onchange = () => go({ feature: $("feature").value });
  $("colour").onchange = () => go({ colour: $("colour").value });
  $("scatter").onclick = ({ target }) => {
    if (target.dataset.place) pickRow(Number(target.dataset.place));
  };
}

fillMenus();
connectList();
connectSegment();
connectScatter();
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
