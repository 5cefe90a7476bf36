// Streamlit can only switch between its own views. This takes the tab to another run, or to the studio's home.

export function mount(_, { href, replace }) {
  location[replace ? "replace" : "assign"](href);
  return () => {};
}
