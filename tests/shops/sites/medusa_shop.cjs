// Stands where Medusa's payment module would: it makes the provider's service, calls it, and passes it webhooks.
// It listens on the socket that is its standard input. `POST /call/NAME` calls that method with the JSON body.
const { readFileSync } = require("node:fs");
const { createServer } = require("node:http");
const { buffer } = require("node:stream/consumers");
const { services } = require("@medusajs/payment-stripe").default;

const Service = services.find((each) => each.identifier === "stripe");
const options = { apiKey: process.env.SECRET_KEY, webhookSecret: process.env.WEBHOOK_SECRET };
Service.validateOptions(options);
const provider = new Service({}, options);
const actions = [];

async function answer({ url: path, headers }, body) {
  if (path === "/hooks/payment/stripe_stripe") {
    actions.push(await provider.getWebhookActionAndData({ data: JSON.parse(body), rawData: body, headers }));
    return ["text/plain", ""];
  }
  if (path === "/call/actions") return ["application/json", JSON.stringify(actions)];
  if (path.startsWith("/call/")) {
    const result = await provider[path.slice("/call/".length)](...JSON.parse(body)).catch((error) => ({
      thrown: error.message,
    }));
    return ["application/json", JSON.stringify(result)];
  }
  const page = readFileSync("storefront.html", "utf8");
  return ["text/html", page.replace(/\b(TILLGATE_CDE|PUBLISHABLE_KEY)\b/g, (name) => process.env[name])];
}

createServer(async (request, response) => {
  const [type, body] = await answer(request, await buffer(request)); // a rejection ends the process, with its cause
  response.writeHead(200, { "Content-Type": type }).end(body);
}).listen({ fd: 0 });
