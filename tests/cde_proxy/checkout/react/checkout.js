// A checkout in React, with both Elements. StrictMode mounts each of them twice.

import { loadStripe } from "./node_modules/@stripe/stripe-js/dist/index.mjs";

const { createElement: h, useState, StrictMode } = React;
const { Elements, PaymentElement, CardElement, useStripe, useElements } = ReactStripe;
const query = new URLSearchParams(location.search);
const stripePromise = loadStripe(query.get("key"));
const clientSecret = query.get("secret");

function Form({ byCard }) {
  const [stripe, elements] = [useStripe(), useElements()];
  const [isReady, setReady] = useState(false);
  const [isComplete, setComplete] = useState(false);
  const [message, setMessage] = useState("");

  async function onSubmit(event) {
    event.preventDefault();
    const { error, paymentIntent } = byCard
      ? await stripe.confirmCardPayment(clientSecret, { payment_method: { card: elements.getElement(CardElement) } })
      : await stripe.confirmPayment({ elements, redirect: "if_required" });
    setMessage(error?.message ?? paymentIntent.status);
  }

  const element = h(byCard ? CardElement : PaymentElement, {
    options: { [byCard ? "disabled" : "readOnly"]: message === "succeeded" },
    onReady: () => setReady(true),
    onChange: ({ complete }) => setComplete(complete),
  });
  const button = h("button", { disabled: !isReady || !isComplete }, "Pay");
  return h("form", { onSubmit }, element, button, h("p", { role: "status" }, message));
}

const form = h(Form, { byCard: query.get("element") === "card" });
const app = h(StrictMode, null, h(Elements, { stripe: stripePromise, options: { clientSecret } }, form));
ReactDOM.createRoot(document.querySelector("main")).render(app);
