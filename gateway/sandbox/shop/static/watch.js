// Keeps a page up to date with its order. It asks before it leaves, so that an outage cannot take the page away.

const POLL_MS = 2_000;
const REQUEST_TIMEOUT_MS = 20_000; // longer than the shop waits for Tillgate

// Goes to the page that the shop now has at this address, unless that is one of `unwanted`. Gives whether it did.
async function moveOn(...unwanted) {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) }).catch(() => null);
  const page = response?.headers.get("Shop-Page");
  if (!page || unwanted.includes(page)) return false;
  location.replace(response.url);
  return true;
}

async function waitToMoveOn(...unwanted) {
  while (!(await moveOn(...unwanted))) await new Promise((resume) => setTimeout(resume, POLL_MS));
}

{
  const { page } = document.documentElement.dataset;
  if (page === "processing" || page === "unavailable") setTimeout(waitToMoveOn, POLL_MS, page, "unavailable");
}
