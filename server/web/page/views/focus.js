// When the element that has the keyboard's focus goes away, the nearest other one takes it.

const CONTROLS = 'a[href], button, input, select, summary, textarea, [tabindex="0"]';

let byKeyboard = false; // after a tap, focusing a field would bring up the keyboard
let last = null;
let trail = []; // each ancestor of `last`, and where that stood among its controls

const controlsIn = (element) => [...element.querySelectorAll(CONTROLS)];
const isUsable = (element) => !element.disabled && element.getClientRects().length > 0;

function remember({ target }) {
  if (target.closest("dialog")) return; // it gives the focus back to what opened it
  [last, trail] = [target, []];
  for (let parent = target; (parent = parent.parentElement); ) trail.push([parent, controlsIn(parent).indexOf(target)]);
}

function recover() {
  if (!byKeyboard || !last || document.querySelector("dialog[open]")) return;
  const focused = document.activeElement;
  if (focused === document.body ? isUsable(last) : isUsable(focused)) return;
  for (const [parent, index] of trail) {
    const controls = controlsIn(parent);
    for (const control of [...controls.slice(index), ...controls.slice(0, index).reverse()]) {
      control.focus({ preventScroll: true });
      if (isUsable(control) && document.activeElement === control) return;
    }
  }
}

export function keepFocusNear() {
  addEventListener("keydown", () => (byKeyboard = true), true);
  addEventListener("pointerdown", () => (byKeyboard = false), true);
  addEventListener("focusin", remember);
  const attributeFilter = ["disabled", "hidden", "open", "data-view"];
  new MutationObserver(recover).observe(document.body, { subtree: true, childList: true, attributeFilter });
}
