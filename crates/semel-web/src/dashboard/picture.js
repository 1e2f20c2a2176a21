// Pages of documents. They are fetched once, with the token, and never hold up the rest of a view.

/** @import { Parameters } from "../types.d.ts" */
import { Refusal, explanation, get } from "../api.js";
import { openDialog } from "../dialog.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { refresh } from "../live.js";
import { button, empty, muted } from "../parts.js";
import { plain } from "./words.js";

const KEPT = 24;
const RETRY_MS = 5000;

/** @typedef {{ url?: string, pages?: number, trouble?: string }} Picture */

/** Oldest first. @type {Map<string, Picture>} */
const pictures = new Map();
/** The document that is being leafed through. */
let open = { id: "", page: 1, pages: 1 };

/** @param {string} id @param {string[]} path @param {Parameters} query */
function load(id, path, query) {
  const known = pictures.get(id);
  if (known) return known;
  /** @type {Picture} */
  const picture = {};
  pictures.set(id, picture);
  for (const [old, { url }] of [...pictures].slice(0, -KEPT)) {
    if (url) URL.revokeObjectURL(url);
    pictures.delete(old);
  }
  void get(path, query).then(
    ({ pages, svg }) => Object.assign(picture, { pages, url: URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" })) }),
    (error) => {
      picture.trouble = plain(explanation(error));
      if (!(error instanceof Refusal && error.status === 409)) setTimeout(() => pictures.delete(id), RETRY_MS);
    },
  ).then(refresh);
  return picture;
}

/** @param {string} id Stands for exactly these bytes. @param {string} title @param {string[]} path @param {Parameters} query */
export function pages(id, title, path, query) {
  if (open.id !== id) open = { id, page: 1, pages: 1 };
  const { page } = open;
  const picture = load(`${id} ${page}`, path, { ...query, page });
  open.pages = picture.pages ?? open.pages;
  if (picture.trouble) return empty("No picture", picture.trouble);

  const image = () => h("img", { src: picture.url, alt: `Page ${page} of ${title}` });
  const enlarge = () => openDialog(title, h("div", { class: "enlarged", tabindex: 0, role: "group", "aria-label": "The page" }, image()));
  /** It goes round, so that the button keeps the focus. @param {number} step */
  const turn = (step) => () => {
    open.page = ((open.page - 1 + step + open.pages) % open.pages) + 1;
    return refresh();
  };
  return [
    h("div", { class: "table-top" }, picture.url
      ? h("button", { type: "button", class: "sheet", title: "Enlarge", onclick: enlarge }, image())
      : h("div", { class: "sheet blank", role: "img", "aria-label": "The page is being drawn" })),
    open.pages > 1 && h("footer", { class: "pager" }, muted(`Page ${number(page)} of ${number(open.pages)}`),
      button("Previous page", turn(-1), "small"), button("Next page", turn(1), "small")),
  ];
}
