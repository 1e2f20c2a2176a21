// A double click is one click. Its second half would hit whatever the first had put in that place.

const DOUBLE_CLICK_MS = 600;
const SAME_PLACE_PIXELS = 8;

export function ignoreSecondClicks() {
  /** @type {MouseEvent | null} */
  let first = null;
  addEventListener("click", (event) => {
    // A click that a key made has no place, and counts no presses. Enter in a form is left to the form.
    const isRepeat = first && event.timeStamp - first.timeStamp < DOUBLE_CLICK_MS && (event.detail === 0
      ? first.detail === 0 && first.target === event.target && event.target instanceof HTMLButtonElement && event.target.type === "button"
      : Math.hypot(event.clientX - first.clientX, event.clientY - first.clientY) < SAME_PLACE_PIXELS);
    if (isRepeat) {
      event.preventDefault();
      event.stopPropagation();
    }
    const isOnButton = event.target instanceof Element && event.target.closest("button:not(.quiet)");
    first = isRepeat || isOnButton ? event : null;
  }, { capture: true });
}
