// The copy buttons give the rows and columns that are on show, in their order. The texts come escaped.
const embedded = (element) => (element.data ??= JSON.parse(element.querySelector(":scope > script").textContent));

function tableText(part, format) {
  const data = embedded(part);
  const table = part.querySelector("table");
  const places = [...table.rows[0].cells].filter((cell) => !cell.hidden).map((cell) => cell.cellIndex);
  const cells = (number) => places.map((place) => data[format][number][place]);
  const bodies = [...table.tBodies]
    .map((body) => [...body.rows].filter((row) => !row.hidden).map((row) => cells(row.dataset.row)))
    .filter((rows) => rows.length);
  const chosen = data.chosen ?? "";
  if (format === "markdown") {
    const lines = [cells(0), places.map(() => "---"), ...bodies.flat()].map((row) => `| ${row.join(" | ")} |`);
    return [data.title + chosen, "", ...lines, "", ...data.notes, ""].join("\n");
  }
  const line = (row) => `${row.join(" & ")} \\\\`;
  return [
    "% Needs \\usepackage{booktabs,graphicx}",
    ...data.before.map((text) => (text.startsWith("\\caption") ? `${text.slice(0, -1)}${chosen}}` : text)),
    `\\begin{tabular}{l${"c".repeat(places.length - 1)}}`,
    "\\toprule",
    line(cells(0)),
    ...bodies.flatMap((rows) => ["\\midrule", ...rows.map(line)]),
    "\\bottomrule",
    "\\end{tabular}%",
    ...data.after,
    "",
  ].join("\n");
}

for (const button of document.querySelectorAll("button.copy")) {
  const name = button.textContent;
  button.addEventListener("click", async () => {
    const text = tableText(button.closest(".part"), button.dataset.format);
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      button.textContent = "The browser refused. Use the file below.";
    }
    setTimeout(() => (button.textContent = name), 2000);
  });
}
