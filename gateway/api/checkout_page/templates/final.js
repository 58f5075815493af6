// A buyer who reloads while paying may find it done, and should still end at the shop. One who came by Back stays.
const onward = document.getElementById("continue");
if (onward && performance.getEntriesByType("navigation")[0]?.type === "reload") location.replace(onward.href);

const back = document.getElementById("back");
if (back && history.length > 1) Object.assign(back, { hidden: false, onclick: () => history.back() });
