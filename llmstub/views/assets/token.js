"use strict";
const isDark = matchMedia("(prefers-color-scheme: dark)").matches;
document.documentElement.dataset.theme = isDark ? "dark" : "light";

// The rest of the address, such as the stub and the call, is kept.
document.forms[0].onsubmit = (event) => {
  event.preventDefault();
  const query = new URLSearchParams(location.search);
  query.set("token", event.target.token.value.trim());
  location.search = query;
};
