// Light or dark: the system's choice, until the user makes the other one.

const CHOICE = "semel-theme";

const systemTheme = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(CHOICE) ?? "";
}

export function toggleTheme() {
  const next = (localStorage.getItem(CHOICE) ?? systemTheme()) === "dark" ? "light" : "dark";
  if (next === systemTheme()) localStorage.removeItem(CHOICE);
  else localStorage.setItem(CHOICE, next);
  applyTheme();
}
