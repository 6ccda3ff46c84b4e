"use strict";
const all = (selector) => [...document.querySelectorAll(selector)];

function reveal(target) {
  for (let box = target; box; box = box.parentElement.closest("details")) box.open = true;
  target.scrollIntoView();
}

function follow(hash) {
  const target = document.getElementById(decodeURIComponent(hash.slice(1)));
  document.getElementById("absent").hidden = Boolean(target) || !hash.startsWith("#run-");
  if (target) reveal(target);
}

const search = document.querySelector("input[type=search]");
function filter() {
  const text = search.value.trim().toLowerCase();
  const state = document.querySelector("[aria-pressed=true]")?.dataset.state;
  for (const pipeline of all(".pipeline")) {
    const name = pipeline.querySelector("h2").textContent.toLowerCase();
    pipeline.hidden = !name.includes(text) || Boolean(state && state !== pipeline.dataset.state);
  }
  document.getElementById("no-match").hidden = all(".pipeline").some((pipeline) => !pipeline.hidden);
}
search?.addEventListener("input", filter);

addEventListener("click", (event) => {
  const button = event.target.closest("[aria-pressed]");
  const link = event.target.closest("a[href]");
  if (button) {
    const wasPressed = button.ariaPressed === "true";
    for (const each of all("[aria-pressed]")) each.ariaPressed = String(each === button && !wasPressed);
    filter();
  } else if (link?.getAttribute("href").startsWith("#")) {
    follow(link.hash); // a second click on the same link changes no hash
  } else if (link && window.frameElement && !event.ctrlKey && !event.metaKey) {
    // Airflow's frame may not steer its parent, so the parent is given a link of its own.
    event.preventDefault();
    Object.assign(parent.document.createElement("a"), { href: link.href }).click();
  }
});
addEventListener("hashchange", () => follow(location.hash));
all("[data-chosen]").forEach(reveal);
follow(location.hash);
