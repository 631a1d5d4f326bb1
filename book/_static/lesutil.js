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
