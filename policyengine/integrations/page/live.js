// Keeps the page current, answers without leaving it, and keeps drafts across reloads. The page works without this.
// Nothing that the reader did not cause moves a button: cards change within their size, and new ones go at the end.
"use strict";

const POLL_INTERVAL = 2000;
const TIMEOUT = 30000;
const MAX_WATCHED = 100;
const SIGNED_OUT = "You are signed out. Reload the page to sign in; your comments are kept.";

const { base, maxComment } = document.body.dataset;
const list = document.querySelector("[data-list]");
const offline = document.querySelector(".offline");

// Storage may be full or turned off, and the page must still answer.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

async function request(url, options = {}) {
  const headers = { Accept: "application/json" };
  const reply = await fetch(url, { headers, redirect: "manual", signal: AbortSignal.timeout(TIMEOUT), ...options });
  const isSignedOut = reply.type === "opaqueredirect" || reply.status === 401;
  return isSignedOut ? { ok: false, notice: SIGNED_OUT } : { ok: reply.ok, ...(await reply.json()) };
}

function checkLength(box) {
  const length = [...box.value.trim()].length;
  const notice = box.closest(".card").querySelector(".limit");
  notice.hidden = length <= maxComment;
  notice.textContent = `${length.toLocaleString("en")} characters: the limit is ${Number(maxComment).toLocaleString("en")}.`;
}

function restoreDrafts(root) {
  for (const box of root.querySelectorAll("textarea")) {
    box.value ||= withStorage((storage) => storage.getItem(box.name)) ?? "";
    checkLength(box);
  }
}

function showState(card, state) {
  const badge = card.querySelector(".badge");
  badge.textContent = state.badge;
  badge.className = `badge ${state.tone}`;
  for (const button of card.querySelectorAll("button[name=answer]")) button.disabled = !state[button.value];
  if (card.dataset.version === state.version) return;
  card.dataset.version = state.version;
  const status = card.querySelector(".status");
  status.style.height = `${status.getBoundingClientRect().height}px`;
  status.textContent = state.status;
  card.toggleAttribute("data-watched", !state.final);
}

function showCounts(counts) {
  for (const [name, count] of Object.entries(counts)) {
    const element = document.querySelector(`.count.${name}`);
    element.textContent = count.toLocaleString("en");
    element.classList.toggle("none", !count);
  }
  if (list) document.title = `${counts.waiting.toLocaleString("en")} waiting · Approvals`;
}

function addCards({ added, next }) {
  const link = document.querySelector("a[rel=next]");
  if (link.matches(":hover")) return;
  for (const html of added) {
    const card = new DOMParser().parseFromString(html, "text/html").querySelector(".card");
    if (document.getElementById(card.id)) continue;
    card.classList.add("arrived");
    document.querySelector(".empty")?.remove();
    list.append(card);
    restoreDrafts(card);
  }
  link.hidden = !next;
  if (next) link.href = next;
}

async function poll() {
  const watched = [...document.querySelectorAll(".card[data-watched]")].slice(-MAX_WATCHED);
  const versions = new Map(watched.map((card) => [card.id, card.dataset.version]));
  const query = new URLSearchParams({ ids: [...versions.keys()], list: list?.dataset.list ?? "" });
  const unreachable = { notice: "The server cannot be reached, so this page is out of date. Trying again." };
  const update = await request(`${base}/live?${query}`).catch(() => unreachable);
  offline.hidden = Boolean(update.ok);
  offline.textContent = update.notice ?? "";
  if (update.ok) {
    showCounts(update.counts);
    if (list) addCards(update);
    for (const [id, state] of Object.entries(update.cards)) {
      const card = document.getElementById(id);
      // An answer that was given during this poll is newer than what the poll saw.
      const isOvertaken = card?.ariaBusy === "true" || (versions.has(id) && versions.get(id) !== card.dataset.version);
      if (card && !isOvertaken && (versions.has(id) || card.hasAttribute("data-watched"))) showState(card, state);
    }
  }
  setTimeout(poll, POLL_INTERVAL);
}

async function answer(button) {
  const card = button.closest(".card");
  if (card.ariaBusy === "true") return;
  card.ariaBusy = "true";
  const box = card.querySelector("textarea");
  const body = new URLSearchParams({ csrf: button.form.elements.csrf.value, answer: button.value, [box.name]: box.value });
  const lost = { notice: "No reply came, so your answer may not have been recorded. Your comment is kept." };
  const result = await request(button.formAction, { method: "POST", body }).catch(() => lost);
  if (result.card) showState(card, result.card);
  if (result.ok) withStorage((storage) => storage.removeItem(box.name));
  if (result.ok && !result.card?.final) box.value = ""; // or the next answer would send it again
  const status = card.querySelector(".status");
  status.style.minHeight = `${status.getBoundingClientRect().height}px`;
  status.style.height = "";
  status.textContent = result.notice;
  status.classList.add("fresh");
  status.focus({ preventScroll: true });
  card.ariaBusy = "false";
}

document.addEventListener("input", ({ target }) => {
  if (!target.matches("textarea")) return;
  withStorage((storage) => storage.setItem(target.name, target.value));
  checkLength(target);
});

document.addEventListener("submit", (event) => {
  if (event.submitter?.name === "answer") {
    event.preventDefault();
    answer(event.submitter);
  } else if (event.target.matches(".sign-out")) {
    withStorage((storage) => {
      for (const name of Object.keys(storage)) if (name.startsWith("comment-")) storage.removeItem(name);
    });
  }
});

restoreDrafts(document);
poll();
