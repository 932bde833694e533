// Keeps a view's state across reloads. The key holds the token, so a new server starts afresh.

/** Returns the state that was saved, or else `defaults`; and a function that saves it again. */
export function stored(view, defaults) {
  const key = location.pathname + view;
  const state = { ...defaults, ...attempt(() => JSON.parse(sessionStorage.getItem(key))) };
  return [state, () => attempt(() => sessionStorage.setItem(key, JSON.stringify(state)))];
}

/** Storage may be forbidden or full. The page then works without it. */
function attempt(action) {
  try {
    return action();
  } catch {
    return null;
  }
}
