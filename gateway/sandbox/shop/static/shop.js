// All that a checkout page needs to do.

const form = document.querySelector("form");
const button = form.querySelector("button");
const message = document.querySelector("#error");

const tillgate = Tillgate(form.dataset.key);
const card = tillgate.card({
  style: { accentColor: "#1f5c45", color: "#1c2622", fontFamily: getComputedStyle(form).fontFamily },
});
card.mount("#card").on("change", () => (message.textContent = ""));

const byUpi = () => form.elements.method?.value === "upi";

async function confirmOrder(options) {
  button.disabled = true;
  message.textContent = "";
  const container = byUpi() ? "#upi" : undefined;
  const { paymentIntent, error } = await tillgate.confirm(form.dataset.secret, { ...options, container });
  if (!error || error.code === "outcome_unknown" || paymentIntent?.status === "canceled") {
    location.replace(location.pathname); // the server asks Tillgate, and shows the order as it stands
    return;
  }
  if (error.type !== "validation_error") message.textContent = error.message; // the fields show their own
  button.disabled = false;
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  confirmOrder(byUpi() ? { upi: true } : { card, returnUrl: location.pathname });
});

// After a reload or Back, pick up a payment that is waiting for the buyer.
if (form.dataset.status === "requires_action") confirmOrder({});
