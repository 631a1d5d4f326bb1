// A figure shrinks to fit a phone. A tap shows it at its full size, in a box that scrolls.
document.addEventListener("click", event => {
  if (event.target.matches("article.bd-article img")) {
    event.target.parentElement.classList.toggle("lesutil-enlarged");
  }
});
