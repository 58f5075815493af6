// What Stripe.js has and this script lacks. Using it throws an error that names it, and looking at it does no harm.

// The names of Stripe.js's methods. Any other, such as `then` or `toJSON`, is plainly absent.
const STRIPE_METHOD =
  /^(collect|confirm|create|handle|init|initialize|process|redirect|retrieve|verify)[A-Z]|^paymentRequest$/;
const INSTEAD = new Map([
  ["createToken", "Use createPaymentMethod()."],
  ["createSource", "Use createPaymentMethod()."],
  ["createConfirmationToken", "Use confirmPayment() or createPaymentMethod()."],
  ["handleCardPayment", "Use confirmCardPayment()."],
  ["handleCardSetup", "Use confirmCardSetup()."],
  ["redirectToCheckout", "Send the buyer to the Checkout Session's url."],
]);

function mistake(message) {
  return Object.assign(new Error(`Tillgate: ${message}`), { name: "IntegrationError" });
}

function unsupported(what, instead = "") {
  return mistake(`stripe-compat.js does not support ${what}. ${instead}`.trim());
}

// Throws for the first that is given. An empty value asks for nothing.
function refuseOthers(call, others) {
  const name = Object.keys(others).find((each) => others[each]);
  if (name) throw unsupported(`${name} in ${call}()`);
}

// They are inherited, and neither listed nor found by `in`. React's bindings require that createToken is a function.
function withMissingMethods(methods) {
  const get = (plain, name) => {
    if (typeof name !== "string" || !STRIPE_METHOD.test(name)) return plain[name];
    return () => {
      throw unsupported(`stripe.${name}()`, INSTEAD.get(name));
    };
  };
  return Object.assign(Object.create(new Proxy({}, { get })), methods);
}
