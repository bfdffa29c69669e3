// The words around a table, for the rows and datasets on show. `sentences` and `title` follow notes.py and document.py.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const unique = (items) => [...new Set(items)];
const embedded = (element) => (element.data ??= JSON.parse(element.querySelector(":scope > script").textContent));
const remember = (state) => history.replaceState({ ...history.state, ...state }, "");
const listed = (names) => names.slice(0, 30).join(", ") + (names.length > 30 ? ` and ${names.length - 30} more` : "");

function sentences(notes, datasets, escape = String) {
  const [taken, found] = [new Set(), new Map()];
  for (const [before, name, after, , , slot] of notes) {
    if (slot && taken.has(slot)) continue;
    taken.add(slot);
    const key = JSON.stringify([before, after]);
    found.set(key, (found.get(key) ?? new Set()).add(name));
  }
  const sentence = ([key, names]) => {
    const [before, after] = JSON.parse(key);
    const everyone = names.size > 2 && names.size === datasets.length && datasets.every(({ label }) => names.has(label));
    const subject = everyone ? `${before ? "all" : "All"} ${names.size} datasets` : listed([...names].map(escape));
    return escape(before) + subject + escape(after);
  };
  return [...found].map(sentence).filter(Boolean);
}

function title({ subject, inTitle }, shown, escape = String) {
  const datasets = shown.filter(({ label }) => inTitle?.includes(label) ?? true);
  let where = datasets.length <= 3 ? listed(datasets.map(({ label }) => escape(label))) : `${datasets.length} datasets`;
  if (datasets.length > 1 && datasets.every((each) => each.listed)) {
    where = listed(unique(datasets.map((each) => escape(each.group))));
  }
  return escape(subject) + (datasets.length ? ` on ${where}` : "");
}
