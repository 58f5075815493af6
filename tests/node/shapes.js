// Walks our OpenAPI schemas beside the SDK's type declarations, and prints where a typed program would be misled.

import { readFileSync } from "node:fs";

import ts from "typescript";

const { schemas } = JSON.parse(readFileSync("openapi.json", "utf8")).components;
const OBJECTS = ["PaymentIntent", "SetupIntent", "Charge", "Refund", "Dispute", "Customer", "PaymentMethod", "WebhookEndpoint", "Event", "BalanceTransaction", "Payout", "Product", "Price", "LineItem", "CheckoutSession"];

const fileOf = (name) => `node_modules/stripe/esm/resources/${name.replace("Checkout", "Checkout/")}s.d.ts`;
const program = ts.createProgram(OBJECTS.map(fileOf), { strict: true, module: ts.ModuleKind.NodeNext, lib: ["lib.es2022.d.ts"], types: [] });
const checker = program.getTypeChecker();

const ourOptions = (schema) =>
  schema.$ref ? ourOptions(schemas[schema.$ref.split("/").pop()]) : (schema.anyOf?.flatMap(ourOptions) ?? [schema]);
const theirOptions = (type) => (type.isUnion() ? type.types : [type]);

const found = { compared: [], missing: [], neverNull: [] };

function compare(path, ours, theirs) {
  found.compared.push(path);
  for (const field of theirs.getProperties()) {
    const at = `${path}.${field.name}`;
    const optional = field.flags & ts.SymbolFlags.Optional;
    if (!optional && !ours.required?.includes(field.name)) found.missing.push(at);
    if (!ours.properties?.[field.name]) continue;
    const [options, types] = [ourOptions(ours.properties[field.name]), theirOptions(checker.getTypeOfSymbol(field))];
    const nullable = types.some((type) => type.flags & ts.TypeFlags.Null);
    if (!optional && !nullable && options.some(({ type }) => type === "null")) found.neverNull.push(at);
    const nested = options.find(({ type, title }) => type === "object" && !OBJECTS.includes(title?.replace("Deleted", "")));
    const declared = types.find((type) => type.flags & ts.TypeFlags.Object);
    if (nested && declared) compare(at, nested, declared);
  }
}

for (const name of OBJECTS) {
  const exported = checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(fileOf(name))));
  const symbol = exported.find((each) => each.name === (name === "Event" ? "EventBase" : name.replace("Checkout", "")));
  compare(name, schemas[name], checker.getDeclaredTypeOfSymbol(symbol));
}
console.log(JSON.stringify(found));
