// The filters, and the links to other protocols.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const unticked = (name) => new Set(all(`input[name=${name}]:not(:checked)`).map((box) => box.value));
const average = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

// As ranking.py does: ties share their places, and each family counts alike.
function rankAnew(board, hiddenModels, hiddenGroups) {
  const { sign, decimals, rankColumn, datasets, models } = embedded(board);
  const shown = new Map(models.filter(([label]) => !hiddenModels.has(label)));
  const places = datasets.flatMap((dataset, place) => (hiddenGroups.has(dataset.group) ? [] : [place]));
  const families = [...new Set(places.map((place) => datasets[place].family))];
  const byFamily = (value) =>
    average(families.map((family) => average(places.filter((place) => datasets[place].family === family).map(value))));
  const rank = (own, place) =>
    [...shown.values()].reduce((sum, other) => sum + (1 + Math.sign(sign * (other[place] - own[place]))) / 2, 0.5);
  const rows = all("tbody tr", board).filter((row) => shown.has(row.dataset.model));
  const data = embedded(board.querySelector(".part"));
  const headings = all("th", board);
  board.first ??= { rows: rows.map((row) => [row, row.innerHTML]), texts: structuredClone(data) };
  if (!hiddenModels.size && !hiddenGroups.size) {
    for (const [row, cells] of board.first.rows) row.innerHTML = cells;
    Object.assign(data, structuredClone(board.first.texts), { chosen: "" });
    rows[0].parentNode.append(...board.first.rows.map(([row]) => row));
    for (const heading of headings) heading.removeAttribute("aria-sort");
    headings[rankColumn].setAttribute("aria-sort", "ascending");
    return;
  }
  data.chosen = ` Ranked anew for ${rows.length} of those models on ${places.length} of those datasets.`;
  for (const { cellIndex: column, dataset } of headings.slice(1)) {
    const values = rows.map((row) => {
      const own = shown.get(row.dataset.model);
      if (column > rankColumn) return Number(row.cells[column].dataset.value);
      return byFamily((place) => (column === rankColumn ? rank(own, place) : own[place]));
    });
    const shownAs = (value) => value.toFixed(column === rankColumn ? 2 : decimals).replace(/^-(?=[0.]+$)/, "");
    const best = shownAs(("lowest" in dataset ? Math.min : Math.max)(...values));
    rows.forEach((row, index) => {
      const [cell, value] = [row.cells[column], values[index]];
      const text = Number.isNaN(value) ? "--" : shownAs(value);
      const bold = places.length > 0 && rows.length > 1 && text === best;
      const diverged = cell.textContent.endsWith("#");
      cell.dataset.value = value;
      cell.innerHTML = (bold ? `<b>${text}</b>` : text) + (diverged ? " #" : "");
      data.latex[row.dataset.row][column] = (bold ? `\\textbf{${text}}` : text) + (diverged ? " \\#" : "");
      data.markdown[row.dataset.row][column] = (bold ? `**${text}**` : text) + (diverged ? " \\#" : "");
    });
  }
  sortBy(headings[rankColumn], false);
}

function applyFilters() {
  const [metric, models, groups] = [document.querySelector("select").value, unticked("model"), unticked("group")];
  for (const each of all("[data-metric]")) each.hidden = each.dataset.metric !== metric;
  for (const board of all(".leaderboard")) rankAnew(board, models, groups);
  for (const row of all("tr[data-model]")) row.hidden = models.has(row.dataset.model);
  for (const table of all("table")) {
    const headings = all("th[data-group]", table);
    for (const heading of headings) {
      for (const row of table.rows) row.cells[heading.cellIndex].hidden = groups.has(heading.dataset.group);
    }
    table.closest(".part").hidden = headings.length > 0 && headings.every((heading) => heading.hidden);
  }
  for (const choices of all(".choices")) {
    choices.querySelector("output").value = `(${all(":checked", choices).length} of ${all("input", choices).length})`;
  }
  document.getElementById("filtered").hidden = !models.size && !groups.size;
}

for (const board of all(".leaderboard")) rankAnew(board, new Set(), new Set());
applyFilters();
document.querySelector(".filters").addEventListener("change", applyFilters);
for (const button of all("button[data-set]")) {
  button.addEventListener("click", () => {
    for (const box of all("input", button.closest(".choices"))) box.checked = Boolean(button.dataset.set);
    applyFilters();
  });
}

if (typeof pages !== "undefined") {
  const link = (name) =>
    Object.assign(document.createElement("a"), { href: `../${encodeURIComponent(name)}/index.html`, text: name });
  document.querySelector("nav").replaceChildren(...pages.filter((name) => name !== document.body.dataset.protocol).map(link));
}
