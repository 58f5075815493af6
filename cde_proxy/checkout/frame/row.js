// The layout of Stripe's card Element: one row with no labels in sight, which is typed through without a Tab.

import { brand, fields } from "./fields.js";
import { digitsOf } from "./rules.js";

const PLACEHOLDERS = { number: "Card number", expiry: "MM / YY", cvc: "CVC" };

export function useRow() {
  document.documentElement.className = "row";
  fields.forEach((field, place) => {
    const { input } = field;
    input.placeholder = PLACEHOLDERS[field.name];
    input.addEventListener("input", ({ inputType }) => {
      // The first 13 digits of a Visa number can be a valid one too.
      const mayGoOn = field.name === "number" && digitsOf(input.value).length < brand().lengths[0];
      const isAtEnd = document.activeElement === input && input.selectionStart === input.value.length;
      if (inputType?.startsWith("insert") && isAtEnd && !field.problem && !mayGoOn) fields[place + 1]?.input.focus();
    });
  });
}
