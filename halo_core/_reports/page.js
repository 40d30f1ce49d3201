"use strict";
const [name, outcome, device, count] = ["name", "outcome", "device", "count"].map((id) =>
  document.getElementById(id),
);
const items = [...document.querySelectorAll("[data-name]")];
const groups = [...document.querySelectorAll("[data-group], section:has([data-name])")];

function filter() {
  const words = name.value.toLowerCase().split(/\s+/);
  for (const item of items) {
    const about = item.dataset;
    item.hidden = !(
      words.every((word) => about.name.toLowerCase().includes(word)) &&
      (!outcome.value || outcome.value === about.outcome) &&
      (!device.value || [about.device, about.finer].includes(device.value))
    );
  }
  for (const group of groups) group.hidden = !group.querySelector("[data-name]:not([hidden])");
  const rows = document.querySelectorAll("#jobs [data-name]");
  const shown = [...rows].filter((row) => !row.hidden).length;
  count.value = rows.length ? `${shown} of ${rows.length} rows` : "";
}

function openTarget() {
  const target = document.querySelector("details:target");
  if (target) target.open = true;
}

document.querySelector("nav").addEventListener("input", filter);
addEventListener("hashchange", openTarget);
addEventListener("pageshow", filter);
openTarget();
