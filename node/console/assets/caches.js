const entriesOf = (cache) => (cache.entries === null ? `at least ${count(cache.entries_at_least)}` : count(cache.entries));

function troublesOf(cache) {
  const kinds = [[cache.lost_segments, "lost"], [cache.unavailable_segments, "out of reach"], [cache.unmerged_segments, "await a merge"]];
  const troubles = kinds.filter(([segments]) => segments.length).map(([segments, fate]) => `${segments.length} segment${segments.length > 1 ? "s" : ""} ${fate}`);
  return troubles.length > 0 && bad(` ${troubles.join(", ")}`);
}

function drawCaches({ caches }) {
  return section("caches", "Caches", table(Object.entries(caches), ([name]) => name, {
    "cache": ([name, cache]) => [long(link("/caches", { name }, name)), troublesOf(cache)],
    "#entries": ([, cache]) => entriesOf(cache),
    "#size of all copies": ([, cache]) => bytes(cache.stored_bytes),
    "#owners": ([, cache]) => count(cache.owners),
  }));
}

function drawCache(cluster, name) {
  if (!Object.hasOwn(cluster.caches, name)) return section("cache", name, el("p", {}, "There is no such cache."));
  const cache = cluster.caches[name];
  return [
    half(section("cache", name,
      el("p", {}, `entries: ${entriesOf(cache)}; owners of each: ${cache.owners}`, troublesOf(cache)),
      table(Object.entries(cache.nodes), ([node]) => node, {
        "node": ([node]) => long(swatch(node), node),
        "#entries as primary": ([, held]) => count(held.entries),
        "#all copies": ([, held]) => bytes(held.stored_bytes),
      }))),
    drawSegments(cluster.layouts.filter((layout) => layout.caches.includes(name)), cache.lost_segments),
  ];
}

const cachesPage = {
  title: "Caches",
  sources: () => ({}),
  draw: ({ cluster }) => (query.has("name") ? drawCache(cluster, query.get("name")) : drawCaches(cluster)),
};
