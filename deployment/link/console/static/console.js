// Keeps the parts marked data-live up to date. Every page also works without this file.
"use strict";

let sending = false;
const shown = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));

function replace(part, fresh) {
  const focused = part.contains(document.activeElement) ? document.activeElement.id : "";
  shown.set(part.id, fresh.innerHTML);
  part.replaceChildren(...fresh.childNodes);
  document.getElementById(focused)?.focus({ preventScroll: true });
}

async function refresh() {
  if (!document.hidden && !sending) {
    const response = await fetch(location.href).catch(() => null);
    document.getElementById("lost").hidden = Boolean(response?.ok);
    const page = new DOMParser().parseFromString(await response?.text().catch(() => ""), "text/html");
    for (const [id, html] of shown) {
      const part = document.getElementById(id);
      const fresh = page.getElementById(id);
      const selection = getSelection();
      const copying = !selection.isCollapsed && selection.containsNode(part, true);
      if (fresh && fresh.innerHTML !== html && !copying && !sending) replace(part, fresh);
    }
  }
  setTimeout(refresh, 2000);
}
if (shown.size) setTimeout(refresh, 2000);

// Some forms take a minute, and must not be sent twice.
document.addEventListener("submit", (event) => {
  if (sending) return event.preventDefault();
  sending = true;
  event.submitter?.setAttribute("aria-busy", "true");
});
addEventListener("pageshow", () => {
  sending = false;
  document.querySelector("[aria-busy]")?.removeAttribute("aria-busy");
});

// A framed document is shown whole, so that the page has one scroll bar.
function fitFrames() {
  for (const frame of document.querySelectorAll("iframe")) {
    frame.height = Math.ceil(frame.contentDocument.documentElement.getBoundingClientRect().height) + 24;
  }
}
addEventListener("load", fitFrames);
addEventListener("resize", fitFrames);
