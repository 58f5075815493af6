// The three inputs: formats each as it is typed, keeps its caret in place, and shows what is wrong with it.

import * as rules from "./rules.js";

const { digitsOf } = rules;

class Field {
  #format;
  #check;
  #before = "";
  #judged = false; // the buyer has left it or tried to pay, so even an unfinished value is an error

  constructor(name, format, check) {
    this.name = name;
    this.input = document.getElementById(name);
    this.#format = format;
    this.#check = check;
  }

  get problem() {
    return this.#check(this.input.value);
  }

  get shownProblem() {
    const problem = this.problem;
    return problem && (problem.certain || this.#judged) ? problem : null;
  }

  listen(changed) {
    const edited = (event) => {
      if (event.isComposing) return;
      this.#reformat(event.inputType ?? "");
      this.#judged = document.activeElement !== this.input && this.input.value !== ""; // autofill
      changed();
    };
    this.input.addEventListener("input", edited);
    this.input.addEventListener("compositionend", edited);
    this.input.addEventListener("blur", () => {
      if (this.input.value) this.judge();
      changed();
    });
  }

  judge() {
    this.#write(this.#format(this.input.value, false));
    this.#judged = true;
  }

  clear() {
    this.#write("");
    this.#judged = false;
  }

  show() {
    const message = this.shownProblem?.message ?? "";
    const line = document.getElementById(`${this.name}-error`);
    if (line.textContent !== message) line.textContent = message; // each write is read out
    this.input.setAttribute("aria-invalid", String(message !== ""));
  }

  #reformat(inputType) {
    const { value, selectionStart } = this.input;
    let [left, right] = [value.slice(0, selectionStart), value.slice(selectionStart)];
    const deleting = inputType.startsWith("delete");
    if (deleting && digitsOf(value) === digitsOf(this.#before)) {
      // Only a separator went. It would come straight back, so take the digit beyond it.
      const last = left.search(/\d\D*$/);
      if (!inputType.endsWith("Backward")) right = right.replace(/\d/, "");
      else if (last >= 0) [left, right] = [left.slice(0, last), left.slice(last + 1) + right];
    }
    const text = this.#format(left + right, deleting || right !== "");
    this.#write(text);
    if (document.activeElement !== this.input) return; // Safari would move the focus here
    const caret = right === "" ? text.length : afterDigits(text, digitsOf(left).length, /\/\s*$/.test(left));
    this.input.setSelectionRange(caret, caret);
  }

  #write(text) {
    if (this.input.value !== text) this.input.value = text;
    this.#before = text;
  }
}

const afterDigits = (text, count, pastSeparator) =>
  text.match(`^(\\D*\\d){0,${count}}${pastSeparator ? "\\D*" : ""}`)[0].length;

const number = new Field("number", rules.formatNumber, rules.numberProblem);
const expiry = new Field("expiry", rules.formatExpiry, (text) => rules.expiryProblem(text, new Date()));
const cvc = new Field("cvc", rules.formatCode, (text) => rules.codeProblem(text, brand()));

export const fields = [number, expiry, cvc];
export const brand = () => rules.brandOf(number.input.value);

export function showAll() {
  const mark = document.getElementById("brand");
  const { id, name } = brand();
  mark.dataset.brand = id;
  mark.setAttribute("aria-label", name);
  mark.setAttribute("aria-hidden", String(!name));
  if (!document.documentElement.matches(".row")) cvc.input.placeholder = `${rules.codeDigits(brand())} digits`;
  for (const field of fields) field.show();
}

export function typedCard() {
  const { month, year } = rules.readExpiry(expiry.input.value);
  return { number: digitsOf(number.input.value), exp_month: month, exp_year: year, cvc: cvc.input.value };
}
