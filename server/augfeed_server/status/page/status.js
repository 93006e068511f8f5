import { byId, fillTable, setText } from "./dom.js";
import { showFeeds, showSamples } from "./feeds.js";
import { ask } from "./token.js";

const SVG = "http://www.w3.org/2000/svg";
const CHART = "Queue depth, last 2 minutes";
const CLASSES = { Trainer: "name", Feed: "name", [CHART]: "chart" };
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

// One bar a second. An empty queue keeps a sliver, to tell it from a job that was not there.
function depthChart({ capacity, depths }) {
  const top = Math.max(capacity, ...depths, 1);
  const bar = (depth, second) => (depth === null ? "" : `M${second} 1h1v${-Math.max(depth / top, 0.04)}h-1z`);
  const chart = document.createElementNS(SVG, "svg");
  chart.setAttribute("viewBox", `0 0 ${depths.length} 1`);
  chart.setAttribute("preserveAspectRatio", "none");
  chart.setAttribute("role", "img");
  chart.setAttribute("aria-label", `Queue depth over time, from 0 to ${top}`);
  chart.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", depths.map(bar).join(""));
  return chart;
}

function say(verdict, mood) {
  setText(byId("verdict"), verdict);
  byId("verdict").className = mood;
}

async function showStatus() {
  const { ok, text } = await ask("status.json", { signal: AbortSignal.timeout(5000) });
  document.body.classList.toggle("stale", !ok);
  if (!ok) return say(text, "ill");
  const status = JSON.parse(text);
  setText(byId("address"), status.address);
  setText(byId("summary"), status.summary);
  say(status.verdict, status.mood);
  fillTable(byId("feeds"), status.feed_columns, status.feeds, CLASSES);
  byId("trainers").hidden = !status.jobs.length;
  const lines = fillTable(byId("jobs"), [...status.job_columns, CHART], status.jobs, CLASSES);
  lines.forEach((line, at) => line.lastChild.replaceChildren(depthChart(status.queues[at])));
  showFeeds(status.feed_facts);
}

async function repeat(seconds, show, onFailure = () => {}) {
  for (;;) {
    if (!document.hidden) await show().catch(onFailure);
    await pause(seconds());
  }
}

repeat(() => 1, showStatus, () => {
  document.body.classList.add("stale");
  say("The feeder does not answer.", "ill");
});
repeat(() => (byId("samples").children.length ? 5 : 0.2), showSamples);
