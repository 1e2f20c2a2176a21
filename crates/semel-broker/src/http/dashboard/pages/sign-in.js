/** @import { View } from "../types.d.ts" */
import { hasToken, setToken } from "../api.js";
import { field } from "../dialog.js";
import { h } from "../dom.js";
import { refresh } from "../live.js";

/** @param {Event} event */
function signIn(event) {
  event.preventDefault();
  setToken(String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("token")).trim());
  return refresh();
}

/** @returns {View} */
export const signInView = () => ({
  title: "Sign in",
  content: h("form", { class: "card sign-in", onsubmit: signIn },
    h("h1", {}, "Sign in"),
    field("Token", h("input", { name: "token", type: "password", required: true, autofocus: true, autocomplete: "current-password" }),
      "One from whoever runs this broker. It is kept in this tab until you close it."),
    h("p", { class: "problem", role: "alert" }, hasToken() && "The broker does not accept this token."),
    h("button", { class: "button primary" }, "Sign in")),
});
