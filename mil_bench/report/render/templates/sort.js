// A click on a heading sorts by that column, and a second click reverses it. Cells without a number stay last.
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const cell = (row) => row.cells[heading.cellIndex];
    const numeric = (row) => "value" in cell(row).dataset;
    const rows = [...body.rows];
    const before = heading.getAttribute("aria-sort");
    const descending = before ? before === "ascending" : rows.some(numeric);
    const order = (a, b) =>
      numeric(a)
        ? cell(a).dataset.value - cell(b).dataset.value
        : cell(a).textContent.localeCompare(cell(b).textContent, "en", { numeric: true });
    rows.sort((a, b) => numeric(b) - numeric(a) || (descending ? order(b, a) : order(a, b)));
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    body.append(...rows);
  });
}
