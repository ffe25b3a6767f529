// Small things to remember. The page works without them, in a browser that keeps nothing.

const PREFIX = "keepwarm.";

function memory(area) {
  const attempt = (use) => {
    try {
      return use(window[area]);
    } catch {
      return null;
    }
  };
  const full = (name) => PREFIX + name;
  /** Null or "" leaves nothing behind. Returns whether it was kept. */
  const set = (name, text) => attempt((store) => (text ? store.setItem(full(name), text) : store.removeItem(full(name)))) !== null;
  return {
    names: () => (attempt(Object.keys) ?? []).filter((key) => key.startsWith(PREFIX)).map((key) => key.slice(PREFIX.length)),
    get: (name) => attempt((store) => store.getItem(full(name))) ?? "",
    set,
    getJson: (name) => attempt((store) => JSON.parse(store.getItem(full(name)))),
    setJson: (name, value) => set(name, value === null ? null : JSON.stringify(value)),
  };
}

export const ofBrowser = memory("localStorage");
export const ofTab = memory("sessionStorage");
