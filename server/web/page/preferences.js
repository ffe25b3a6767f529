// Small things to remember. The page works without them, in a browser that keeps nothing.

function memory(area) {
  const attempt = (use) => {
    try {
      return use(window[area]);
    } catch {
      return null;
    }
  };
  return {
    get: (name) => attempt((store) => store.getItem(`keepwarm.${name}`)) ?? "",
    set: (name, text) => attempt((store) => store.setItem(`keepwarm.${name}`, text)),
    getJson: (name) => attempt((store) => JSON.parse(store.getItem(`keepwarm.${name}`))),
    setJson: (name, value) => attempt((store) => store.setItem(`keepwarm.${name}`, JSON.stringify(value))),
  };
}

export const ofBrowser = memory("localStorage");
export const ofTab = memory("sessionStorage");
