// The token comes from the address in the feeder's log, or from the form.
import { byId } from "./dom.js";

// The tab keeps the one from the address, so that a reload works. It is worthless once that feeder has ended.
let token = sessionStorage.getItem("token") ?? "";

function takeFromAddress() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!given) return;
  sessionStorage.setItem("token", (token = given));
  byId("unlock").hidden = true;
  history.replaceState(null, "", location.pathname); // out of screenshots and bookmarks
}

// The answer's text, and whether it is a reason in place of what was asked for.
export async function ask(path, options = {}) {
  const sent = token;
  const response = await fetch(path, { ...options, headers: sent ? { Authorization: `Bearer ${sent}` } : {} });
  const [text, isLocked] = [await response.text(), response.status === 401];
  if (isLocked && sent === token) byId("unlock").hidden = false;
  return { ok: response.ok, text: isLocked && sent ? `That token is wrong. ${text}` : text };
}

takeFromAddress();
addEventListener("hashchange", takeFromAddress);
byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  token = byId("token").value.trim();
  byId("unlock").hidden = true; // until an answer asks for it again
});
