// A click on a heading sorts by its column: text from A to Z, and numbers from the largest.

function compareCells(a, b) {
  if ("value" in a.dataset) return b.dataset.value - a.dataset.value;
  return a.textContent.localeCompare(b.textContent);
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const column = heading.cellIndex;
  body.append(...[...body.rows].sort((a, b) => compareCells(a.cells[column], b.cells[column])));
  for (const other of heading.parentNode.cells) other.ariaSort = other === heading ? "other" : null;
}

for (const heading of document.querySelectorAll(".sortable th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  button.addEventListener("click", () => sortBy(heading));
  heading.append(button);
}
