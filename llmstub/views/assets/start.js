// The address, the buttons and the keys.
let placeInGrid = 0;

// An address is #call-N or #kill. In a crash test's page, #run-N/ comes before that.
function route() {
  const [, index, place] = /^#?(?:run-(\d+)\/?)?(call-\d+|kill)?/.exec(location.hash);
  const data = page.runs[page.grid ? index : 0];
  const prefix = page.grid ? `run-${index}/` : "";
  if (!byId("grid").hidden) placeInGrid = scrollY;
  const wasHidden = byId("run").hidden;
  byId("grid").hidden = Boolean(data);
  byId("run").hidden = !data;
  if (!data) {
    document.title = `${page.grid.name} · llmstub`;
    scrollTo(0, placeInGrid);
    return;
  }
  if (wasHidden || run.prefix !== prefix) {
    const label = page.grid?.cells.find((cell) => cell.run === Number(index)).at;
    openRun({ ...data, name: label ?? data.name }, prefix);
    if (page.grid) scrollTo(0, 0);
  }
  if (place) goTo(place);
}

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
}

function onPress(id, act) {
  byId(id).onclick = () => {
    byId(id).setAttribute("aria-pressed", !isPressed(id));
    act();
  };
}

onPress("flagged", redraw);
onPress("follow", () => isPressed("follow") && showLatest());
onPress("unfold", () => {
  for (const key of view.opened.keys()) if (/ (?!request)/.test(key)) view.opened.delete(key);
  redraw();
});
byId("conversations").onchange = redraw;
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
byId("search").oninput = ({ target }) => search(target.value);

const KEYS = {
  "/": () => byId("search").focus(),
  j: () => moveToCall(1),
  k: () => moveToCall(-1),
  n: () => moveToCall(1, ".flagged"),
  u: () => byId("unfold").click(),
  t: () => byId("theme").click(),
};
document.addEventListener("keydown", (event) => {
  if (event.target.matches("input, select")) {
    if (event.key === "Enter" && event.target.id === "search") moveToHit(event.shiftKey ? -1 : 1);
    if (event.key === "Escape") event.target.blur();
  } else if (Object.hasOwn(KEYS, event.key) && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    if (!byId("run").hidden || event.key === "t") KEYS[event.key]();
  }
});

// Whatever is scrolled to must end up below the bar, whose height varies.
new ResizeObserver(([{ target }]) => {
  document.documentElement.style.scrollPaddingTop = `${target.offsetHeight + 8}px`;
}).observe(document.querySelector("nav"));

const dark = matchMedia("(prefers-color-scheme: dark)");
dark.onchange = () => setTheme(dark.matches);
setTheme(dark.matches);
if (page.grid) drawGrid(page.grid);
byId("back").hidden = !page.grid;
addEventListener("hashchange", route);
route();
if (page.live) followServer();
