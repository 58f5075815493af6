const POLL_MS = 2_000;
const REQUEST_TIMEOUT_MS = 30_000; // a return can wait for a provider

let notice = document.getElementById("notice");

function offerBack() {
  const button = notice.querySelector("button");
  if (button && history.length > 1) Object.assign(button, { hidden: false, onclick: () => history.back() });
}

// A return from the bank's app cuts it short.
function pause() {
  return new Promise((resume) => {
    setTimeout(resume, POLL_MS);
    document.onvisibilitychange = () => document.hidden || resume();
  });
}

// Gives the notice to show next, which in an outage is the present one, or null if there is another page to go to.
async function ask({ poll, form }) {
  const options = { redirect: "manual", signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) };
  try {
    const response = await (form === undefined
      ? fetch(poll, options)
      : fetch(location.pathname, { ...options, method: "POST", body: new URLSearchParams(form) }));
    if (response.type === "opaqueredirect") return null;
    if (response.status >= 500 || [408, 429].includes(response.status)) return notice;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    return page.querySelector("main > #notice") ?? (response.ok ? null : notice);
  } catch {
    return notice;
  }
}

offerBack();
while ("poll" in notice.dataset) {
  await pause();
  const next = await ask(notice.dataset);
  if (!next) {
    location.replace(notice.dataset.poll);
    break;
  }
  if (!next.isEqualNode(notice)) {
    notice.replaceWith(next);
    notice = next;
    document.title = notice.querySelector("h1").textContent;
    offerBack();
  }
}
