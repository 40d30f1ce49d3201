"use strict";
// The filters, the sort and the open job live in the URL: #q=vae&sort=jobs:3:descending&open=ID
const all = (query, root = document) => [...root.querySelectorAll(query)];
const filters = all("nav [name]");
const sections = all("section[data-noun]").map((node) => ({ node, items: all("[data-name]", node) }));
const groups = all("[data-group], section:has([data-name])");
// An item is found by the text that it shows. Buttons and column headings are the same in all.
function textOf(node) {
  const walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT);
  const parts = [];
  while (walker.nextNode()) {
    if (!walker.currentNode.parentElement.closest("button, .fixed")) parts.push(walker.currentNode.data);
  }
  return parts.join(" ").toLowerCase();
}
const items = all("[data-name]").map((node) => {
  const { name, device, finer, outcome } = node.dataset;
  const own = `${name} on ${finer ?? device} ${outcome}`.toLowerCase();
  const rows = all("[data-row]", node).map((row) => ({ node: row, text: textOf(row) }));
  const text = `${own} ${textOf(node)}`;
  return { node, own, text, rows, devices: [device, finer], outcomes: outcome.split(" ") };
});
document.getElementById("sections").append(
  ...all("main > section").map((node) =>
    Object.assign(document.createElement("a"), { href: `#${node.id}`, text: node.querySelector("h2").textContent.split(",")[0] }),
  ),
);
const tables = new Map(all("table").map((t) => [t.closest("[id]").id, [...t.tBodies[0].rows]]));
const collator = new Intl.Collator("en", { numeric: true });
let state = new URLSearchParams();

function remember(key, value) {
  if (value) state.set(key, value);
  else state.delete(key);
  history.replaceState(null, "", `#${state}`);
}

function filter() {
  const [query, outcome, device] = filters.map((control) => control.value);
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  for (const item of items) {
    const matches =
      words.every((word) => item.text.includes(word)) &&
      (!outcome || item.outcomes.includes(outcome)) &&
      (!device || item.devices.includes(device));
    item.node.toggleAttribute("hidden", !matches);
    mark(item, matches ? words.filter((word) => !item.own.includes(word)) : []);
  }
  for (const group of groups) {
    group.toggleAttribute("hidden", !group.querySelector("[data-name]:not([hidden])"));
  }
  for (const link of all("#sections a")) link.hidden = document.querySelector(link.hash).hidden;
  const counts = sections.flatMap(({ node, items }) => {
    const shown = items.filter((item) => !item.hasAttribute("hidden")).length;
    return shown ? `${shown} of ${items.length} ${node.dataset.noun}` : [];
  });
  document.getElementById("count").value = counts.join(", ");
  document.getElementById("empty").hidden = counts.length > 0 || !items.length;
}

// Mark the rows, such as dispatches, that have the words, and bring the first into its box's view.
function mark(item, words) {
  for (const row of item.rows) {
    row.node.classList.toggle("match", words.length > 0 && words.every((word) => row.text.includes(word)));
  }
  const first = item.rows.length && item.node.querySelector(".match");
  if (!first) return;
  item.node.open = true;
  const box = first.closest(".scroll");
  if (box) box.scrollTop += first.getBoundingClientRect().top - box.querySelector("thead").getBoundingClientRect().bottom;
}

// A cell sorts by its data-value, or else by its text. Empty cells come last either way.
function sort() {
  const [id, column, direction] = (state.get("sort") ?? "").split(":");
  for (const [name, rows] of tables) {
    const table = document.querySelector(`#${name} table`);
    const heading = name === id && table.tHead.rows[0].cells[column];
    const sorted = table.querySelector("[aria-sort]");
    if (!heading && !sorted) continue;
    sorted?.removeAttribute("aria-sort");
    const keyed = rows.map((row) => ({ row, key: heading ? keyOf(row.cells[column]) : "" }));
    const sign = direction === "descending" ? -1 : 1;
    keyed.sort((a, b) => (a.key === "") - (b.key === "") || sign * compare(a.key, b.key));
    if (heading) heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    table.tBodies[0].replaceChildren();
    for (const { row } of keyed) table.tBodies[0].append(row);
  }
}
const keyOf = (cell) => (cell.dataset.value ? Number(cell.dataset.value) : cell.textContent.trim());
const compare = (a, b) =>
  typeof a === typeof b && typeof a === "number" ? a - b : collator.compare(a, b);

// A plain #ID, as the page's own links have, opens that job or section and keeps the filters.
function restore() {
  const hash = location.hash.slice(1);
  if (hash && !hash.includes("=")) remember("open", hash);
  else state = new URLSearchParams(hash);
  for (const control of filters) {
    control.value = state.get(control.name) ?? "";
    if (control.selectedIndex < 0) control.value = "";
  }
  filter();
  sort();
  const target = document.getElementById(state.get("open"));
  if (!target?.matches("details, section")) return;
  target.open = true;
  target.firstElementChild.focus({ preventScroll: true });
  target.scrollIntoView();
}

// A chart's data-dots is a list of [x, y, text], or empty where its circles can be filtered.
// `pick` returns the number of the one to read out.
function read(chart, pick) {
  const circles = all("circle[data-name]:not([hidden])", chart);
  const dots = chart.dataset.dots
    ? (chart.dots ??= JSON.parse(chart.dataset.dots))
    : circles.map((one) => [one.cx.baseVal.value, one.cy.baseVal.value, one.dataset.text]).sort((a, b) => a[0] - b[0]);
  chart.at = Math.max(0, Math.min(pick(dots, chart.at ?? dots.length - 1), dots.length - 1));
  const [x, y, text] = dots[chart.at];
  chart.querySelector(".cursor").setAttribute("transform", `translate(${x} ${y})`);
  chart.closest("figure").querySelector("output").value = text;
}

function point(event) {
  const chart = event.target.closest("[data-dots]");
  if (!chart) return;
  const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(chart.getScreenCTM().inverse());
  const height = chart.matches(".trend") ? 0 : 1; // In a trend, only the run matters.
  read(chart, (dots) => {
    const distances = dots.map(([x, y]) => Math.hypot(x - at.x, (y - at.y) * height));
    return distances.indexOf(distances.reduce((a, b) => Math.min(a, b)));
  });
}

addEventListener("pointermove", point);
addEventListener("pointerdown", point);
addEventListener("focusin", ({ target }) => target.matches?.("[data-dots]") && read(target, (_, at) => at));
addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
  if (!step || !event.target.matches("[data-dots]") || event.altKey) return;
  event.preventDefault();
  read(event.target, (_, at) => at + step);
});
addEventListener("input", ({ target }) => {
  remember(target.name, target.value);
  filter();
});
addEventListener("click", (event) => {
  const { target } = event;
  const opened = target.closest("details[id] > summary")?.parentElement;
  if (opened) {
    remember("open", opened.open ? "" : opened.id); // It toggles after the click.
  } else if (target.matches("#sections a")) {
    event.preventDefault();
    remember("open", target.hash.slice(1));
    document.querySelector(target.hash).scrollIntoView();
  } else if (target.matches("th button")) {
    const cell = target.parentElement;
    const direction = cell.getAttribute("aria-sort") === "ascending" ? "descending" : "ascending";
    remember("sort", [cell.closest("[id]").id, cell.cellIndex, direction].join(":"));
    sort();
  } else if (target.matches(".command button")) {
    // navigator.clipboard is missing where a page is served over plain HTTP.
    getSelection().selectAllChildren(target.previousElementSibling);
    target.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (target.textContent = "Copy"), 2000);
  } else if (target.matches("#empty button")) {
    for (const control of filters) remember(control.name, (control.value = ""));
    filter();
    filters[0].focus();
  }
});
addEventListener("hashchange", restore);
restore();
