// How a card is written and checked as it is typed. Pure; the CDE checks everything again.

// Each part of a field holds one digit more than it can need. Dropping that digit could leave another, valid, value.
const MAX_NUMBER_DIGITS = 19 + 1;
const MAX_CODE_DIGITS = 4 + 1;
const MAX_MONTH_DIGITS = 2 + 1;
const MAX_YEAR_DIGITS = 4 + 1;
const MAX_YEARS_AHEAD = 50; // the CDE's own limit
const BIN_DIGITS = 6;

// `ranges` are of the first four or six digits, and do not overlap. The first of `lengths` is the usual one.
const LONG = [16, 17, 18, 19];
const BRANDS = [
  { id: "visa", name: "Visa", ranges: [[4000, 4999]], lengths: [16, 13, 19] },
  { id: "mastercard", name: "Mastercard", ranges: [[2221, 2720], [5100, 5599]], lengths: [16] },
  { id: "amex", name: "American Express", ranges: [[3400, 3499], [3700, 3799]], lengths: [15], code: 4 },
  { id: "discover", name: "Discover", ranges: [[6011, 6011], [644000, 652149], [653150, 659999]], lengths: LONG },
  { id: "rupay", name: "RuPay", lengths: [16],
    ranges: [[508500, 508999], [606985, 607984], [608001, 608500], [652150, 653149], [817200, 820199]] },
  { id: "diners", name: "Diners Club", ranges: [[3000, 3059], [3095, 3095], [3600, 3699], [3800, 3999]],
    lengths: [14, 15, ...LONG] },
  { id: "jcb", name: "JCB", ranges: [[3528, 3589]], lengths: LONG },
  { id: "unionpay", name: "UnionPay", ranges: [[6200, 6299], [8100, 8171]], lengths: LONG },
];
const UNKNOWN = { id: "unknown", name: "", lengths: [...LONG, 12, 13, 14, 15] };

// A Japanese keyboard types full-width digits.
const plain = (text) => text.normalize("NFKC");
export const digitsOf = (text) => plain(text).replace(/\D/g, "");
export const codeDigits = (brand) => brand.code ?? 3;

// Known as soon as every way of going on has the same brand.
export function brandOf(number) {
  const prefix = digitsOf(number).slice(0, BIN_DIGITS);
  const padded = (digits, filler) => String(digits).padEnd(BIN_DIGITS, filler);
  const holds = ([first, last]) => padded(first, 0) <= padded(prefix, 0) && padded(prefix, 9) <= padded(last, 9);
  return BRANDS.find(({ ranges }) => ranges.some(holds)) ?? UNKNOWN;
}

export function formatNumber(text) {
  const digits = digitsOf(text).slice(0, MAX_NUMBER_DIGITS);
  const { id, lengths } = brandOf(digits);
  const inThree = (id === "amex" || id === "diners") && digits.length <= lengths[0];
  const groups = inThree ? [digits.slice(0, 4), digits.slice(4, 10), digits.slice(10)] : digits.match(/\d{1,4}/g);
  return (groups ?? []).filter(Boolean).join(" ");
}

export const formatCode = (text) => digitsOf(text).slice(0, MAX_CODE_DIGITS);

// While `revising` what is already there, nothing is added and the month and the year are kept apart.
export function formatExpiry(text, revising) {
  let [month, year] = splitExpiry(text, revising);
  if (!revising && year !== undefined && /^[1-9]$/.test(month)) month = `0${month}`;
  year = year?.replace(/^20(?=\d\d$)/, "").slice(0, MAX_YEAR_DIGITS);
  month = month.slice(0, MAX_MONTH_DIGITS);
  return year || (!revising && month.length === 2) ? `${month} / ${year ?? ""}` : month;
}

function splitExpiry(text, revising) {
  // The 2 of 24/30 was taken for February, and only the slash shows that it was not.
  const mistaken = !revising && plain(text).match(/^0([2-9]) \/ (\d)[/.-]$/);
  if (mistaken) return [mistaken[1] + mistaken[2], ""];
  const [first, ...rest] = plain(text).replace(/^[^\d/]+/, "").split(/\D+/);
  if (rest.length && first.length <= 2) return [first, rest.join("")];
  if (/^20\d\d$/.test(first) && rest[0] && !revising) return [rest[0], first]; // 2031-04
  if (rest[0]) return [first, rest.join("")];
  const monthDigits = !revising && /^[2-9](\d\d)*$/.test(first) ? 1 : 2;
  return [first.slice(0, monthDigits), monthDigits === 1 || first.length > 2 ? first.slice(monthDigits) : undefined];
}

export function readExpiry(text) {
  const [month, year = ""] = text.split(" / ");
  return { month, year };
}

// A problem that is `certain` is shown at once. Any other may be mended by typing on, so it waits.
const problem = (code, message, certain = false) => ({ code, message, certain });

export function numberProblem(text) {
  const digits = digitsOf(text);
  const { lengths } = brandOf(digits);
  if (!digits) return problem("incomplete_number", "Enter your card number.");
  const whole = lengths.includes(digits.length);
  if (whole && digits[0] !== "0" && passesLuhn(digits)) return null;
  if (digits.length < lengths[0]) return problem("incomplete_number", "This number is missing some digits.");
  if (digits.length === lengths[0]) return problem("incorrect_number", "Check this number for a mistyped digit.", true);
  if (whole) return problem("incorrect_number", "This number has too many digits, or a mistyped one.");
  return problem("invalid_number", "This number has too many digits.", digits.length > Math.max(...lengths));
}

function passesLuhn(digits) {
  const weighed = [...digits].reverse().map((digit, place) => digit * (place % 2 ? 2 : 1));
  return weighed.reduce((sum, value) => sum + (value > 9 ? value - 9 : value), 0) % 10 === 0;
}

export function expiryProblem(text, now) {
  const { month, year } = readExpiry(text);
  if (!text) return problem("incomplete_expiry", "Enter the expiry date.");
  if (month > 12 || /^0\d\d|^00/.test(month)) return problem("invalid_expiry_month", "Use a month from 01 to 12.", true);
  if (year.length > 2 && !/^20\d$/.test(year)) return problem("invalid_expiry_year", "Check the year.", true);
  if (!Number(month) || year.length !== 2) return problem("incomplete_expiry", "Enter month and year.");
  const yearsAhead = 2000 + Number(year) - now.getUTCFullYear();
  if (yearsAhead > MAX_YEARS_AHEAD) return problem("invalid_expiry_year", "Check the year.", true);
  if (yearsAhead * 12 + Number(month) - 1 >= now.getUTCMonth()) return null;
  return problem("expired_card", "This date has passed.", year !== "20"); // 20 may be the start of 2031
}

export function codeProblem(text, brand) {
  const needed = codeDigits(brand);
  if (text.length === needed) return null;
  if (text.length > needed) return problem("invalid_cvc", `Use only ${needed} digits.`, brand !== UNKNOWN);
  return problem("incomplete_cvc", `Enter the ${needed} digits.`);
}
