// The leaderboard for a choice of models and datasets, as ranking.py and leaderboard.py work it out.
const sum = (values) => values.reduce((total, value) => total + value, 0);
const settled = (value) => Number(value.toFixed(12));
const byName = (a, b) => (a < b ? -1 : Number(a > b));

// As in Python, an exact half goes to the even digit, and zero has no minus.
function digits(value, decimals, plus = "") {
  const half = value.toFixed(decimals + 30).endsWith("5".padEnd(30, "0"));
  const even = (Math.round((Math.abs(value) * 10 ** decimals) / 2) * 2) / 10 ** decimals;
  const text = (half ? even : Math.abs(value)).toFixed(decimals);
  return (value < 0 && Number(text) ? "-" : plus) + text;
}

function completeBlock(models, datasets, has) {
  const rowsOf = (columns) => models.filter((model) => columns.every((dataset) => has(model, dataset)));
  const columnsOf = (rows) => datasets.filter((dataset) => rows.every((model) => has(model, dataset)));
  const [rows, peeled] = [[...models], [...datasets]];
  while (rows.some((model) => peeled.some((dataset) => !has(model, dataset)))) {
    const byRow = rows.map((model) => peeled.filter((dataset) => !has(model, dataset)).length / peeled.length);
    const byColumn = peeled.map((dataset) => rows.filter((model) => !has(model, dataset)).length / rows.length);
    const [side, gaps] = Math.max(...byRow) > Math.max(...byColumn) ? [rows, byRow] : [peeled, byColumn];
    side.splice(gaps.indexOf(Math.max(...gaps)), 1);
  }
  const groups = [...models.map((model) => [model]), ...datasets.map((dataset) => rowsOf([dataset]))];
  const candidates = [...groups.filter((each) => each.length).map(columnsOf), peeled].filter((each) => each.length);
  const size = (columns, count = rowsOf(columns).length) => (count > 1) * 1e12 + count * columns.length * 1e5 + count;
  const best = candidates.reduce((found, each) => (size(each) > size(found) ? each : found), candidates[0] ?? []);
  return [best.length ? rowsOf(best) : [], best];
}

function write(cell, data, { text = "–", value, contends, bold }) {
  const [score, margin] = text.split(" ± ");
  const latex = text.replace(/^-/, () => "$-$").replace(/ ± (\S+)/, (_, half) => `{\\tiny$\\pm$${half}}`);
  data.entries[cell.parentNode.dataset.row][cell.cellIndex] = [
    latex.replace(/[[\]]/g, "{$&}").replace("#", "\\#").replace("–", "--"),
    text.replace(/^[-+]|[[\]#]/g, "\\$&"),
  ];
  cell.replaceChildren(Object.assign(document.createElement("span"), { textContent: score }));
  if (margin) cell.append(Object.assign(document.createElement("small"), { textContent: ` ± ${margin}` }));
  cell.className = bold ? "bold" : "";
  cell.toggleAttribute("data-contends", Boolean(contends));
  if (value === undefined) delete cell.dataset.value;
  else cell.dataset.value = value;
}

// Returns false if the choice needs other columns than the table has: scores with several units have no mean.
function rankAnew(part, choice) {
  const data = embedded(part);
  const { kinds, sign, decimals, hasUnit, versus, leftOut, quantiles } = data.ranking;
  const cells = new Map(data.ranking.cells.map(([model, own]) => [model, new Map(own)]));
  const ticked = [...cells.keys()].filter((model) => !choice.hides(model));
  const chosen = data.datasets.filter((d) => !choice.groups.has(d.group) && ticked.some((m) => cells.get(m).has(d.label)));
  const labels = chosen.map(({ label }) => label);
  const models = ticked.filter((model) => labels.some((label) => cells.get(model).has(label))).sort(byName);
  const [ranked, kept] = completeBlock(models, labels.toSorted(byName), (m, label) => cells.get(m).get(label)?.score);
  const block = chosen.filter(({ label }) => kept.includes(label));
  const families = block.map(({ family }) => family);
  const weights = families.map((own) => 1 / (unique(families).length * families.filter((f) => f === own).length));
  const samples = block.map(({ label }) => new Map(data.ranking.samples).get(label));
  const weighted = (values) => settled(sum(values.map((value, place) => value * weights[place])));
  const parts = (model, field = "score", datasets = block) => datasets.map((d) => cells.get(model).get(d.label)[field]);
  const scores = (model, datasets) => parts(model, "score", datasets).map(([[value]]) => value);

  function pooled(terms) {
    const estimates = terms.map((term) => term?.[0]);
    if (estimates.some((each) => !each || each[1] === null)) return [];
    const groups = unique(samples).map((sample) => samples.flatMap((each, place) => (each === sample ? [place] : [])));
    const variances = groups.map((own) => sum(own.map((place) => Math.sqrt(estimates[place][1]) * weights[place])) ** 2);
    const fewest = groups.map((own) => Math.min(...own.map((place) => estimates[place][2])));
    terms.forEach(([, ...further], place) => {
      variances.push(...further.map(([, variance]) => weights[place] ** 2 * variance));
      fewest.push(...further.map(([, , freedom]) => freedom));
    });
    const freedom = sum(variances) ** 2 / sum(variances.map((each, index) => each ** 2 / fewest[index])) || 1;
    const quantile = quantiles[Math.min(Math.floor(freedom + 1e-9), quantiles.length) - 1];
    return [weighted(estimates.map(([value]) => value)), quantile * Math.sqrt(sum(variances))];
  }
  const contender = (value, places = decimals) => ({ text: digits(value, places), value, contends: true });
  const entries = {
    mean: (model) => contender(weighted(scores(model))),
    rank(model) {
      const beats = (own, place) => ranked.map((other) => (1 + Math.sign(sign * (scores(other)[place] - own))) / 2);
      return contender(weighted(scores(model).map((own, place) => 0.5 + sum(beats(own, place)))), 2);
    },
    interval(model, _, [value, margin] = pooled(parts(model))) {
      return margin >= 0 ? { text: `[${digits(value - margin, decimals)}, ${digits(value + margin, decimals)}]`, value } : {};
    },
    difference(model, _, [value, margin] = ranked.includes(versus) ? pooled(parts(model, "gap")) : []) {
      if (margin === undefined) return {};
      return { text: `${digits(value, decimals, "+")} ± ${digits(margin, decimals)}`, value, bold: Math.abs(value) > margin };
    },
    group(model, name, own = block.filter(({ group }) => group === name)) {
      return own.length && own.length < block.length ? contender(settled(sum(scores(model, own)) / own.length)) : {};
    },
  };

  const [headings, rows] = [all("th", part), all("tbody tr", part)];
  for (const row of rows) {
    const model = row.dataset.model;
    for (const cell of [...row.cells].slice(1)) {
      const [kind, first] = [kinds[cell.cellIndex], cell.cellIndex === 1];
      let entry = first && models.includes(model) ? { text: "left out" } : {};
      if (ranked.includes(model)) entry = entries[kind](model, headings[cell.cellIndex].textContent);
      if (first && ranked.includes(model) && parts(model, "diverged").some(Boolean)) entry.text += " #";
      write(cell, data, entry);
    }
  }
  const merit = (row) => (kinds[1] === "rank" ? -1 : sign) * row.cells[1].dataset.value;
  const order = (a, b) => isNaN(merit(a)) - isNaN(merit(b)) || merit(b) - merit(a) || byName(a.dataset.model, b.dataset.model);
  rows[0].parentNode.append(...rows.sort(order));
  const named = [models.filter((model) => !ranked.includes(model)), kept.length < labels.length ? block.map((d) => d.label) : []];
  data.notes = data.notes.filter(([before]) => !leftOut.includes(before));
  data.notes.push(...named.flatMap((names, side) => names.map((name) => [leftOut[side], name, "."])));
  data.inTitle = kept;
  data.behind = kinds.map((_, place) => (place ? labels : []));
  data.has = (row, label) => cells.get(row.dataset.model).has(label);
  return !(hasUnit && block.length > 1 && kinds[1] === "mean");
}
