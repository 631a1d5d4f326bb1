// A figure shrinks to fit a phone. A tap shows it at its full size, in a box that scrolls.
document.addEventListener("click", event => {
  if (event.target.matches("article.bd-article img")) {
    event.target.parentElement.classList.toggle("lesutil-enlarged");
  }
});

// A link to a section of this page would leave a phone's drawer open over it.
document.addEventListener("click", event => {
  event.target.closest("a[href^='#']")?.closest("dialog[open]")?.close();
});

// Plotly's sliders take no keys. With the figure in focus, the arrows move its first slider.
document.addEventListener("keydown", event => {
  const plot = event.target.closest?.(".lesutil-slider")?.querySelector(".js-plotly-plot");
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!plot || !move) return;
  event.preventDefault();
  const slider = plot.layout.sliders[0], active = (slider.active ?? 0) + move, step = slider.steps[active];
  if (step) Plotly[step.method](plot, ...step.args).then(() => Plotly.relayout(plot, { "sliders[0].active": active }));
});

// A solution gives its answer first, and then its code.
document.addEventListener("DOMContentLoaded", () => {
  for (const answer of document.querySelectorAll(".tag_hide-cell .cell_input + .cell_output")) {
    answer.after(answer.previousElementSibling);
  }
});

// A link may lead into a fold, which then opens.
function openTarget() {
  const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  if (!target?.closest("details")) return;
  for (let fold = target.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  target.scrollIntoView();
}
addEventListener("DOMContentLoaded", openTarget);
addEventListener("hashchange", openTarget);

// A slider that was drawn inside a closed fold had no width to fit.
document.addEventListener("toggle", event => {
  for (const plot of event.target.open ? event.target.querySelectorAll(".js-plotly-plot") : []) Plotly.Plots.resize(plot);
}, true);

// A phone hides its scrollbars, so a box that is wider than the screen says that it scrolls.
addEventListener("load", async () => {
  await window.MathJax?.startup?.promise;
  const observer = new ResizeObserver(changes => {
    for (const { target } of changes) target.classList.toggle("lesutil-scrolls", target.scrollWidth > target.clientWidth + 2);
  });
  const boxes = ".lesutil-table, .lesutil-slider, .pst-scrollable-table-container, div.math mjx-container";
  for (const box of document.querySelector("article.bd-article")?.querySelectorAll(boxes) ?? []) observer.observe(box);
});

// Each search result names a section or a statement, and quotes it. Sphinx drops results that thereby become the same.
function placeResult(result) {
  const [page, , anchor, description, score] = result;
  const places = window.lesutilPlaces[page];
  if (description || !places?.length) return score; // an entry of the API describes itself

  const query = new URLSearchParams(location.search).get("q").trim().toLowerCase();
  const holding = words => places.find(place => `${place.title} ${place.text}`.toLowerCase().includes(words));
  const titled = places.find(place => place.title.toLowerCase().includes(query));
  const exact = titled ?? holding(query), opening = places[0];
  const place = anchor ? places.find(each => `#${each.id}` === anchor) : exact ?? holding(query.split(" ")[0]) ?? opening;
  if (!place) return score;

  const asHtml = text => Object.assign(document.createElement("span"), { textContent: text }).innerHTML;
  const title = place === opening ? opening.title : `${opening.title} > ${place.title}`;
  result.splice(1, 3, asHtml(title), `#${place.id}`, asHtml(excerpt(place.text, query)));
  if (anchor) return score; // found by a heading or an entry of the index

  // Sphinx ranks a page by its best single word. We rank by where the whole phrase stands.
  if (titled) return Scorer.title;
  if (exact === opening) return Scorer.partialTitle;
  return exact ? Scorer.term : Scorer.partialTerm;
}

function excerpt(text, query) {
  const start = text.lastIndexOf(" ", text.toLowerCase().indexOf(query) - 60) + 1;
  const end = text.indexOf(" ", start + 180);
  return (start > 0 ? "… " : "") + (end < 0 ? text.slice(start) : `${text.slice(start, end)} …`);
}

document.addEventListener("DOMContentLoaded", () => {
  if (window.lesutilPlaces) Scorer.score = placeResult;
});
