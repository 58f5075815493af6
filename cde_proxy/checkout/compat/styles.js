// Stripe's two ways of styling, as the frame's `style`. What the frame has no setting for is left out.

const REM_PX = 16;
const FALLBACK_FONTS = "system-ui, sans-serif"; // the frame loads no web font, so the page's own may be missing
const THEMES = {
  night: {
    color: "#f2f4f8",
    labelColor: "#d5d9e2",
    placeholderColor: "#9aa2b4",
    backgroundColor: "#262b3a",
    borderColor: "#4a5268",
    accentColor: "#8fb0ff",
    errorColor: "#ff8f94",
  },
  flat: { backgroundColor: "#f0f2f5", borderColor: "#f0f2f5", borderRadius: "12px" },
};

const defined = (values) => Object.fromEntries(Object.entries(values).filter(([, value]) => value));
const fonts = (family) => family && family !== "inherit" && `${family}, ${FALLBACK_FONTS}`;

function pixels(length, least, most) {
  const [, number, unit] = String(length).match(/^([\d.]+)(px|r?em)?$/) ?? [];
  return number && `${Math.min(Math.max(number * (unit?.endsWith("em") ? REM_PX : 1), least), most)}px`;
}

// The card Element's `style`.
function fromStyle({ base, invalid } = {}) {
  return defined({
    color: base?.color,
    placeholderColor: base?.["::placeholder"]?.color,
    errorColor: invalid?.color,
    fontFamily: fonts(base?.fontFamily),
    fontSize: pixels(base?.fontSize, 12, 24),
  });
}

// The Payment Element's `appearance`.
function fromAppearance({ theme, variables } = {}) {
  const own = defined({
    color: variables?.colorText,
    labelColor: variables?.labelColorText ?? variables?.colorText,
    placeholderColor: variables?.colorTextPlaceholder,
    backgroundColor: variables?.colorBackground,
    borderColor: variables?.inputColorBorder,
    accentColor: variables?.colorPrimary,
    errorColor: variables?.colorDanger,
    fontFamily: fonts(variables?.fontFamily),
    fontSize: pixels(variables?.fontSizeBase, 12, 24),
    borderRadius: pixels(variables?.borderRadius, 0, 32),
  });
  return { ...THEMES[theme], ...own };
}
