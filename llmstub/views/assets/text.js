// Text from the log: folding it, and marking hits and differences in it.
// Everything from the log becomes a text node. No script of the page may set innerHTML.
"use strict";
const FOLD_CHARACTERS = 420;
const FOLD_LINES = 6;
const CONTEXT_CHARACTERS = 60;
const MOST_HITS_IN_A_TEXT = 200;
const LONGEST_UNFOLDED_BY_A_HIT = 5000;

const page = JSON.parse(document.getElementById("data").textContent);

// What the reader has done. It outlives the cards, which are drawn anew when their call changes.
const view = {
  wanted: null,
  opened: new Map(),
};

const byId = (id) => document.getElementById(id);
const isPressed = (id) => byId(id).getAttribute("aria-pressed") === "true";
const amount = (n) => (n < 10000 ? n.toLocaleString("en") : `${(n / 1000).toFixed(1)}k`);
const counted = (n, noun) => `${amount(n)} ${noun}${n === 1 ? "" : "s"}`;

function el(tag, classes, ...children) {
  const node = document.createElement(tag);
  if (classes) node.className = classes;
  node.append(...children.filter(Boolean));
  return node;
}

function link(href, classes, ...children) {
  return Object.assign(el("a", classes, ...children), { href });
}

// A direction override would turn around the text that follows it, so it is spelt out.
function visible(text) {
  return text.replace(/[\u202a-\u202e\u2066-\u2069]/g, (found) => `\\u${found.charCodeAt(0).toString(16)}`);
}

// A search also finds each character as JSON may spell it, as in the arguments of a call.
function patternFor(text) {
  const asEscapes = (part) => part.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
  const characters = [...text].map((character) => {
    const spellings = [JSON.stringify(character).slice(1, -1), character];
    if (character === "/") spellings.push("\\/");
    if (/[^\w ]/.test(character)) spellings.push(...[character.toLowerCase(), character.toUpperCase()].map(asEscapes));
    const escaped = [...new Set(spellings)].map((spelling) => spelling.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
    return `(?:${escaped.join("|")})`;
  });
  return new RegExp(characters.join(""), "gi");
}

const hasHit = (text) => Boolean(view.wanted) && text.search(view.wanted) >= 0;

// The start and the end of each.
function hitsIn(text) {
  const hits = [];
  for (const found of view.wanted ? text.matchAll(view.wanted) : []) {
    if (hits.push([found.index, found.index + found[0].length]) === MOST_HITS_IN_A_TEXT) break;
  }
  return hits;
}

function highlighted(text) {
  const nodes = [];
  let at = 0;
  for (const [start, end] of hitsIn(text)) {
    nodes.push(visible(text.slice(at, start)), el("mark", "", visible(text.slice(start, end))));
    at = end;
  }
  return [...nodes, visible(text.slice(at))];
}

// Laying out a whole megabyte takes seconds, so a long text shows only what is around its hits.
function excerpts(text) {
  const spans = [];
  for (const [start, end] of hitsIn(text)) {
    const [from, to] = [start - CONTEXT_CHARACTERS, end + CONTEXT_CHARACTERS];
    if (spans.at(-1)?.[1] >= from) spans.at(-1)[1] = to;
    else spans.push([from, to]);
  }
  const shown = spans.flatMap(([from, to]) => [
    from > 0 ? "\n… " : "",
    ...highlighted(text.slice(boundary(text, Math.max(0, from)), boundary(text, to))),
  ]);
  return [...shown, spans.at(-1)[1] < text.length ? " …" : ""];
}

// The nearest place at or before `index` that is not inside a character or an emoji.
function boundary(text, index) {
  if (index >= text.length) return text.length;
  const start = Math.max(0, index - 40);
  const near = new Intl.Segmenter().segment(text.slice(start, index + 40));
  return start + near.containing(Math.max(0, index) - start).index;
}

// `draw(isWhole)` gives the nodes of the text, and `key` names it among all the texts of the run.
function foldable(key, text, classes, draw) {
  const body = el("div", `text ${classes}`);
  const button = el("button", "more");
  button.dataset.key = key;
  const isHit = hasHit(text);
  const show = (isWhole) => {
    body.replaceChildren(...(isHit && !isWhole ? excerpts(text) : draw(isWhole)));
    button.textContent = isWhole ? "Fold" : `Show all ${amount(text.length)} characters`;
    button.setAttribute("aria-expanded", isWhole);
    button.onclick = () => {
      const top = body.getBoundingClientRect().top;
      view.opened.set(key, !isWhole);
      show(!isWhole);
      // The start of the text stays where it is, unless folding leaves it out of sight.
      scrollBy(0, body.getBoundingClientRect().top - top);
      if (isWhole) body.scrollIntoView({ block: "nearest" });
    };
  };
  show(isHit ? text.length <= LONGEST_UNFOLDED_BY_A_HIT : (view.opened.get(key) ?? isPressed("unfold")));
  return el("div", "", body, button);
}

function folded(key, text, classes = "") {
  const lines = text.slice(0, boundary(text, FOLD_CHARACTERS)).split("\n");
  const start = lines.slice(0, FOLD_LINES).join("\n");
  if (text.length < start.length + 40) return el("div", `text ${classes}`, ...highlighted(text));
  return foldable(key, text, classes, (isWhole) => highlighted(isWhole ? text : `${start}…`));
}

// A text folded to the part in which it differs from another. `tag` marks that part.
function differing(key, text, other, tag, classes) {
  const shorter = Math.min(text.length, other.length);
  let same = 0;
  while (same < shorter && text[same] === other[same]) same++;
  let sameAtEnd = 0;
  while (sameAtEnd < shorter - same && text.at(-1 - sameAtEnd) === other.at(-1 - sameAtEnd)) sameAtEnd++;
  let from = boundary(text, same);
  let to = text.length - sameAtEnd;
  while (boundary(text, to) !== to) to++;
  // A hit cannot be marked if it lies across an end of that part.
  for (const [start, end] of hitsIn(text)) {
    if (start < from && from < end) from = start;
    if (start < to && to < end) to = end;
  }
  const first = boundary(text, Math.max(0, from - CONTEXT_CHARACTERS));
  const last = boundary(text, Math.min(to + CONTEXT_CHARACTERS, from + FOLD_CHARACTERS));
  const draw = (isWhole) => {
    const [start, end] = isWhole ? [0, text.length] : [first, last];
    return [
      start > 0 ? "…" : "",
      ...highlighted(text.slice(start, from)),
      el(tag, "", ...highlighted(text.slice(from, Math.min(to, end)))),
      ...highlighted(text.slice(Math.min(to, end), end)),
      end < text.length ? "…" : "",
    ];
  };
  if (first === 0 && last === text.length) return el("div", `text ${classes}`, ...draw(true));
  return foldable(key, text, classes, draw);
}

// JSON is indented as text, because parsing it would round large numbers.
function indented(json) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(depth)}`;
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\[\]|\{\}|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth = Math.max(0, depth - 1);
    if ("{[,".includes(token)) return token + newLine();
    if (token === "}" || token === "]") return newLine() + token;
    return token === ":" ? ": " : token.trim();
  });
}

function indentedIfLong(text) {
  try {
    return text.length > 200 && typeof JSON.parse(text) === "object" ? indented(text) : text;
  } catch {
    return text;
  }
}
