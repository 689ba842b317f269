// The address, the buttons and the keys.
let placeInGrid = 0;

// An address is #call-N or #kill. In a crash test's page, #run-N/ comes before that.
function route() {
  const [, index, place] = /^#?(?:run-(\d+)\/?)?(call-\d+|kill)?/.exec(location.hash);
  if (page.grid) showPoint(index);
  if (place && !byId("run").hidden) goTo(place);
}

// With no index, it is the grid that is shown, as it was left.
function showPoint(index) {
  const data = page.runs[index];
  const wasGrid = !byId("grid").hidden;
  if (wasGrid) placeInGrid = scrollY;
  byId("grid").hidden = Boolean(data);
  byId("run").hidden = !data;
  if (!data) {
    document.title = `${page.grid.name} · llmstub`;
    document.querySelector(`.cell[href="#${run?.prefix.slice(0, -1)}"]`)?.focus({ preventScroll: true });
    scrollTo(0, placeInGrid);
  } else if (wasGrid || run?.prefix !== `run-${index}/`) {
    const { at } = page.grid.cells.find((cell) => cell.run === Number(index));
    openRun({ ...data, name: at }, `run-${index}/`);
    byId("back").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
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
  for (const key of view.opened.keys()) if (/ (?!request$|setup$)/.test(key)) view.opened.delete(key);
  redraw();
});
byId("conversations").onchange = redraw;
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
byId("search").oninput = searchSoon;
byId("search").onkeydown = ({ key, shiftKey, target }) => {
  if (key === "Escape") target.value = "";
  if (key === "Escape" || (key === "Enter" && typing)) search();
  else if (key === "Enter") moveToHit(shiftKey ? -1 : 1);
};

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
byId("back").hidden = !page.grid;
addEventListener("hashchange", route);
// A link to where the address already is fires no event.
addEventListener("click", (event) => {
  if (event.target.closest("a")?.href !== location.href || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  route();
});
if (page.grid) {
  drawGrid(page.grid);
} else if (page.live) {
  followServer();
} else {
  byId("run").hidden = false;
  openRun(page.runs[0], "");
}
route();
