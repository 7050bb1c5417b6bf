// Lets the sensing page load offline. The page fills the cache, and the network has priority.

const NETWORK_TIMEOUT_MS = 4000;

async function fetchWithFallback(request) {
  const cached = await caches.match(request, { ignoreSearch: true, ignoreVary: true });
  if (!cached) return fetch(request);
  const response = await Promise.race([
    fetch(request).catch(() => null),
    new Promise((resolve) => setTimeout(resolve, NETWORK_TIMEOUT_MS, null)),
  ]);
  return response?.ok ? response : cached;
}

self.addEventListener("install", () => self.skipWaiting());
self.addEventListener("activate", (event) => event.waitUntil(self.clients.claim()));
self.addEventListener("fetch", (event) => {
  const url = new URL(event.request.url);
  const isPageFile = /\/(sense|static\/[^/]+|api\/v1\/study)$/.test(url.pathname);
  if (isPageFile && url.origin === location.origin)
    event.respondWith(fetchWithFallback(event.request));
});
