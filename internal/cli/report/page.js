"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// Shows each curve's value at a step, or for null its caption.
function readAt(step) {
  for (const chart of all(".chart")) {
    for (const line of all("[data-columns]", chart)) {
      line.caption ??= line.textContent;
      line.columns ??= line.dataset.columns.split(";").map(column => column.split(" "));
      line.textContent = step === null ? line.caption : reading(line.columns, step);
    }
    const {first, last} = chart.dataset;
    for (const cursor of all(".cursor", chart)) {
      const {x, width} = cursor.ownerSVGElement.querySelector(".area").getBBox();
      const shown = step !== null && step >= first && step <= last;
      cursor.setAttribute("transform", `translate(${shown ? x + width * (step - first) / (last - first) : -9})`);
    }
  }
}

function reading(columns, step) {
  const distance = ([first, last]) => Math.max(first - step, step - last, 0);
  const [first, last, value, lo, hi] = columns.reduce((a, b) => distance(b) < distance(a) ? b : a);
  return lo === undefined ? `${value} at step ${first}` : `${value} on average in steps ${first} to ${last}, range ${lo} to ${hi}`;
}

function typedStep() {
  const step = document.getElementById("step")?.valueAsNumber;
  return Number.isFinite(step) ? step : null;
}

let pointedStep = null;
const read = () => readAt(pointedStep ?? typedStep());

document.addEventListener("pointermove", ({target, clientX}) => {
  const before = pointedStep, chart = target.closest?.(".chart svg")?.closest(".chart");
  pointedStep = null;
  if (chart) {
    const {left, width} = target.closest("svg").querySelector(".area").getBoundingClientRect();
    const first = Number(chart.dataset.first), share = Math.min(Math.max((clientX - left) / width, 0), 1);
    pointedStep = Math.round(first + share * (chart.dataset.last - first));
  }
  if (pointedStep !== before) read();
});
document.addEventListener("input", read);

// What the reader has opened, ticked or typed outlasts a refresh.
const chosen = new Map();
document.addEventListener("change", ({target}) => chosen.set(target.id, {checked: target.checked}));
document.addEventListener("toggle", ({target}) => chosen.set(target.id, {open: target.open}), true);

async function refresh() {
  try {
    const answer = await fetch(location.href);
    if (!answer.ok) throw new Error(answer.statusText);
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
    for (const [id, state] of chosen) Object.assign(fresh.getElementById(id) ?? {}, state);
    for (const part of all("[data-part]")) part.replaceWith(fresh.querySelector(`[data-part=${part.dataset.part}]`));
    read();
    document.getElementById("stale").hidden = true;
  } catch {
    document.getElementById("stale").hidden = false;
  }
  setTimeout(refresh, 5000);
}
if (document.getElementById("stale")) setTimeout(refresh, 5000);
