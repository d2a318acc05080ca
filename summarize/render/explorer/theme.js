// Light or dark: as last chosen, or else as the notebook or the system has it.

const KEY = "summarize-theme";

export function startingTheme() {
  const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
  const chosen = stored((storage) => storage.getItem(KEY));
  if (chosen) return chosen;
  if (jpThemeLight) return jpThemeLight === "true" ? "light" : "dark";
  if (vscodeThemeKind) return vscodeThemeKind.includes("light") ? "light" : "dark";
  return matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
}

export function switchTheme(app) {
  app.dataset.theme = app.dataset.theme === "dark" ? "light" : "dark";
  stored((storage) => storage.setItem(KEY, app.dataset.theme));
}

function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // a sandboxed frame has no storage
  }
}
