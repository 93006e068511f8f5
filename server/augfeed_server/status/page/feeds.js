// What each feed is, how to connect to it, and its pictures.
import { byId, element, fillTable, keyedChildren, setText } from "./dom.js";
import { ask } from "./token.js";

const PROBLEM_COLUMNS = ["Problem", "Outcome", "Count", "Meaning"];
const PROBLEM_CLASSES = { Problem: "word", Outcome: "word", Meaning: "name" };

let isPaused = false;

// The clipboard's newer interface is missing from a page on plain HTTP.
function copy(code) {
  getSelection().selectAllChildren(code);
  document.execCommand("copy");
}

function feedSection() {
  const section = byId("feed").content.firstElementChild.cloneNode(true);
  section.querySelector("button").addEventListener("click", () => copy(section.querySelector("code")));
  return section;
}

function showProblems(part, problems) {
  part.hidden = !problems.length;
  const rows = problems.map(({ code, outcome, counted, meaning }) => [code, outcome, counted, meaning]);
  const lines = fillTable(part.querySelector("table"), PROBLEM_COLUMNS, rows, PROBLEM_CLASSES);
  lines.forEach((line, at) => (line.className = problems[at].outcome));
}

function showPictures(section, answer, caption, buttons) {
  const grid = section.querySelector(".grid");
  const focused = [...grid.children].indexOf(document.activeElement);
  setText(section.querySelector(".caption"), caption);
  grid.replaceChildren(...buttons);
  grid.shown = answer;
  buttons[focused]?.focus({ preventScroll: true });
}

export function showFeeds(feeds) {
  keyedChildren(byId("samples"), feeds.map((feed) => feed.name), feedSection).forEach((section, at) => {
    setText(section.querySelector("h3"), feeds[at].title);
    const facts = section.querySelector(".facts");
    if (facts.textContent !== feeds[at].facts) showPictures(section, "", "", []); // a reload has changed the feed
    setText(facts, feeds[at].facts);
    setText(section.querySelector("code"), feeds[at].loader);
    showProblems(section.querySelector(".problems"), feeds[at].problems);
  });
}

function tagElement({ name, colour, x, y }) {
  const tag = element("span", "tag", name);
  Object.assign(tag.style, { left: `${100 * x}%`, top: `${100 * Math.min(y, 0.92)}%`, background: colour });
  tag.style.translate = `min(0px, ${100 * (1 - x)}cqw - 100%)`; // back inside the picture
  return tag;
}

// In a small picture, a name on every box would hide what is in them.
function withEachNameOnce(tile) {
  return { ...tile, tags: [...new Map(tile.tags.map((tag) => [tag.name, tag])).values()] };
}

function tilesElement(tiles, alt) {
  const image = (src, alt) => Object.assign(new Image(), { src, alt });
  const figures = tiles.map(({ url, caption, scale, tags }) => {
    const picture = element("div", "picture", image(url, `${alt} ${caption}`), ...tags.map(tagElement));
    return element("figure", "", element("div", "frame", picture), element("figcaption", "", caption, scale ? image(scale, "Colour scale") : ""));
  });
  return element("div", "tiles", ...figures);
}

// Each picture keeps the point that is in the middle of its frame.
function zoom(factor) {
  const frames = [...byId("large").querySelectorAll(".frame")];
  const middles = frames.map((frame) => [
    (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth,
    (frame.scrollTop + frame.clientHeight / 2) / frame.scrollHeight,
  ]);
  byId("large").style.setProperty("--zoom", factor);
  frames.forEach((frame, at) => {
    const [across, down] = middles[at];
    frame.scrollTo(across * frame.scrollWidth - frame.clientWidth / 2, down * frame.scrollHeight - frame.clientHeight / 2);
  });
}

function enlarge({ name, source, served }) {
  const part = (title, tiles) => element("div", "", element("h3", "", title), tilesElement(tiles, title));
  setText(byId("large-name"), name);
  byId("large-tiles").replaceChildren(part("Original", source), part("Augmented", served));
  zoom((byId("zoom").value = 1));
  byId("large").showModal();
}

function sampleButton(sample) {
  const kind = sample.served.length > 1 ? "sample pair" : "sample";
  const tiles = tilesElement(sample.served.map(withEachNameOnce), "Augmented");
  const button = element("button", kind, element("div", "", sample.name), tiles);
  button.title = "Enlarge, with the original";
  button.addEventListener("click", () => enlarge(sample));
  return button;
}

async function showSamplesOf(section) {
  const { ok, text } = await ask(`samples.json?${new URLSearchParams({ feed: section.dataset.key })}`);
  const [note, grid] = [".note", ".grid"].map((name) => section.querySelector(name));
  setText(note, ok ? "" : text);
  if (!ok || grid.shown === text) return;
  const { caption, samples } = JSON.parse(text);
  const buttons = samples.map(sampleButton);
  await Promise.all(buttons.flatMap((button) => [...button.querySelectorAll("img")]).map((image) => image.decode()));
  if (isPaused && grid.shown) return;
  showPictures(section, text, caption, buttons);
}

// One by one: a browser has six connections to a host, and the status must not queue behind pictures.
export async function showSamples() {
  for (const section of [...byId("samples").children]) {
    const isHeld = (isPaused || byId("large").open) && section.querySelector(".grid").shown;
    if (!isHeld) await showSamplesOf(section);
  }
}

byId("pause").addEventListener("click", () => {
  isPaused = !isPaused;
  setText(byId("pause"), isPaused ? "Resume pictures" : "Pause pictures");
});

byId("zoom").addEventListener("input", () => zoom(byId("zoom").value));

for (const box of document.querySelectorAll(".labels")) {
  box.addEventListener("change", () => {
    document.body.classList.toggle("unnamed", !box.checked);
    for (const other of document.querySelectorAll(".labels")) other.checked = box.checked;
  });
}
