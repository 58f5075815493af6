// The merchant's colours and font. No accepted value can hold a URL, a selector, or a function other than a colour's.

const MAX_VALUE_CHARS = 200; // a long list of font names

const matches = (pattern, property) => (value) => pattern.test(value) && CSS.supports(property, value);
const pixels = (least, most) => (value) =>
  /^\d+(\.\d+)?px$/.test(value) && least <= parseFloat(value) && parseFloat(value) <= most;
const colour = matches(/^(#[\da-f]+|[a-z]+|(rgba?|hsla?|oklch)\(([\d\s.,%/-]|deg)+\))$/i, "color");

const ACCEPTED = new Map([
  ["color", colour],
  ["labelColor", colour],
  ["placeholderColor", colour],
  ["backgroundColor", colour],
  ["borderColor", colour],
  ["accentColor", colour],
  ["errorColor", colour],
  ["fontFamily", matches(/^[\p{L}\d ,'"_-]+$/u, "font-family")],
  ["fontSize", pixels(12, 24)],
  ["borderRadius", pixels(0, 32)],
]);

// Gives the names that it refused.
export function applyTheme(style) {
  const refused = [];
  for (const [name, value] of Object.entries(style)) {
    if (typeof value === "string" && value.length <= MAX_VALUE_CHARS && ACCEPTED.get(name)?.(value.trim())) {
      document.documentElement.style.setProperty(`--${name}`, value);
    } else {
      refused.push(name);
    }
  }
  return refused;
}
