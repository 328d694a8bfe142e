// What a person chose on a job's page, kept in the address so that a link opens the same view.

/** `set` takes parameters by name, and drops the empty ones. `at` names the section in view. */
export function jobAddress(id, query, signal) {
  const implied =
    query.has("pass") || query.has("follow") ? "passes" : query.has("layer") && "layers";
  let linked = query.get("at") ?? implied;
  return {
    get: (name) => query.get(name),
    set(values) {
      if (signal.aborted) return;
      for (const [name, value] of Object.entries(values)) {
        if (value) query.set(name, value);
        else query.delete(name);
      }
      history.replaceState(null, "", `#/jobs/${id}?${query}`);
    },
    /** Scrolls to a section once, if it is the one that the link was made in. */
    arrive(name, element) {
      if (name !== linked) return;
      linked = null;
      element.scrollIntoView();
    },
  };
}
