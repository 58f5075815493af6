"""The card frame, as a buyer types into it and as the merchant's page sees it."""

import random

import requests
from playwright.sync_api import expect
from stdnum import luhn

from cde_proxy.validation import TypedCard, read_card
from gateway.core.errors import Refusal
from hotpath import card_brand
from tests.support.browser import PHONE

SHOWN = "(input) => input.value.slice(0, input.selectionStart) + '|' + input.value.slice(input.selectionStart)"
LEFT = "ArrowLeft "


def after_keys(field, keys):
    field.fill("")
    for word in keys.split():
        field.press(word) if word[0].isupper() else field.press_sequentially(word)
    return field.evaluate(SHOWN)


def by_rule(form, call, values):
    script = f"async (_, values) => {{ const rules = await import('./rules.js'); return values.map((v) => {call}); }}"
    return form.number.evaluate(script, values)


def test_the_number_is_grouped_as_it_is_typed_and_the_caret_stays_put(form):
    expected = {
        "42424x2": "4242 42|",
        "37828224631": "3782 822463 1|",
        f"412345 {LEFT * 5} 99": "4199| 2345",
        f"412345 {LEFT * 2} Backspace": "412|4 5",
        f"412345 {LEFT * 3} Delete": "4123| 5",
        "41234 Backspace": "4123|",
    }
    assert {keys: after_keys(form.number, keys) for keys in expected} == expected


def test_the_expiry_date_is_completed_as_it_is_typed_and_can_be_revised(form):
    expected = {
        "3": "03 / |",
        "1/44": "01 / 44|",
        "12/44": "12 / 44|",
        "122044": "12 / 44|",
        "12 Backspace": "1|",
        f"1244 {LEFT * 2} Backspace 0": "10| / 44",
        "1244 Home Delete Delete 09": "09| / 44",
        "1244 Backspace Backspace 39": "12 / 39|",
    }
    assert {keys: after_keys(form.expiry, keys) for keys in expected} == expected


def test_a_wrong_expiry_date_is_never_turned_into_a_right_one(page, form):
    month, year = "Use a month from 01 to 12.", "Check the year."
    typed = {"13/30": ("13 / 30", month), "1330": ("13 / 30", month), "24/30": ("24 / 30", month)}
    typed |= {"00/30": ("00 / 30", month), "12/445": ("12 / 445", year), "12/2144": ("12 / 2144", year)}
    typed |= {"12/31/2044": ("12 / 31204", year)}
    pasted = typed | {"2430": ("24 / 30", month), "123/44": ("123 / 44", month), "012/44": ("012 / 44", month)}
    typed |= {"2430": ("02 / 430", year)}
    for enter, cases in ((page.keyboard.type, typed), (page.keyboard.insert_text, pasted)):
        for text, expected in cases.items():
            form.expiry.fill("")
            enter(text)
            assert (form.expiry.input_value(), form.frame.locator("#expiry-error").inner_text()) == expected, text


def test_a_digit_too_many_is_kept_and_named(form):
    for valid in ("4242424242424242", "5555555555554444", "378282246310005", "6011111111111117", "6205500000000000004"):
        form.fill(valid + "1", cvc="12345")
        assert (form.number.input_value().replace(" ", ""), form.cvc.input_value()) == (valid + "1", "12345")
        expect(form.frame.locator("#number-error")).to_contain_text("too many digits")


def test_a_card_is_read_however_it_is_pasted(page, form):
    wide = "".join(chr(0xFF10 + int(digit)) for digit in "4242" * 4)
    numbers = [" 4242-4242-4242-4242\n", "4242\u00a04242  4242 4242\u200e", wide]
    dates = ["04/2044", "4/44", "04 - 44", "0444", "042044", "2044-04", "Exp. 04.44 "]
    for field, texts, clean in ((form.number, numbers, "4242 4242 4242 4242"), (form.expiry, dates, "04 / 44")):
        for text in texts:
            field.select_text()
            page.keyboard.insert_text(text)
            assert field.input_value() == clean, text


def test_values_filled_in_without_the_focus_are_formatted_and_checked(form):
    autofill = "(input, text) => { input.value = text; input.dispatchEvent(new Event('input')); }"
    form.number.evaluate(autofill, "378282246310005")
    form.expiry.evaluate(autofill, "04/2044")
    form.cvc.evaluate(autofill, "123")
    assert (form.number.input_value(), form.expiry.input_value()) == ("3782 822463 10005", "04 / 44")
    expect(form.frame.get_by_role("img", name="American Express")).to_be_visible()
    expect(form.cvc).to_have_accessible_description("Enter the 4 digits.")


def test_the_frame_names_brands_as_the_gateway_does(form):
    prefixes = [str(prefix) for prefix in range(1000, 10_000)]
    prefixes += [f"{block}{rest:02}" for block in (6069, 6079, 6080, 6085, 6521, 6531) for rest in range(100)]
    assert by_rule(form, "rules.brandOf(v).id", prefixes) == [card_brand(prefix) for prefix in prefixes]


def test_the_frame_and_the_cde_agree_on_which_numbers_are_valid_and_on_why_not(form):
    def cdes_problem(number):
        try:
            read_card(TypedCard(number, "12", "44"), 1_800_000_000_000)
        except Refusal as refusal:
            return str(refusal)
        return None

    draw = random.Random(5)
    stems = ["".join(draw.choices("0123456789", k=draw.randint(10, 19))) for _ in range(1_500)]
    numbers = [stem + last for stem in stems for last in (luhn.calc_check_digit(stem), "0")]
    # For the other brands the frame also knows the shortest length, which the CDE leaves to the issuer.
    numbers = [n for n in numbers if len(n) >= 16 or card_brand(n) in ("visa", "mastercard", "amex", "unknown")]
    assert by_rule(form, "rules.numberProblem(v)?.message ?? null", numbers) == list(map(cdes_problem, numbers))


def test_a_card_is_good_through_its_month(form):
    expected = {"06 / 30": None, "01 / 31": None, "05 / 30": "expired_card", "12 / 29": "expired_card"}
    expected |= {"13 / 30": "invalid_expiry_month", "06 / 81": "invalid_expiry_year", "06 / 3": "incomplete_expiry"}
    call = "rules.expiryProblem(v, new Date('2030-06-30T23:59Z'))?.code ?? null"
    assert by_rule(form, call, list(expected)) == list(expected.values())


def test_an_unfinished_field_is_an_error_only_once_it_is_left_and_until_it_is_fixed(form):
    form.number.press_sequentially("4242")
    assert form.number.get_attribute("aria-invalid") == "false"
    form.number.press("Tab")
    expect(form.expiry).to_be_focused()
    expect(form.number).to_have_attribute("aria-invalid", "true")
    expect(form.number).to_have_accessible_description("Visa This number is missing some digits.")
    form.number.fill("4242424242424241")
    expect(form.frame.locator("[aria-live]").first).to_have_text("Check this number for a mistyped digit.")
    form.number.fill("4242424242424242")
    expect(form.number).to_have_attribute("aria-invalid", "false")


def test_the_frame_fits_a_phone_and_grows_with_its_messages(chromium, mount):
    with chromium.tab(**PHONE) as page:
        form = mount(page, {"fontSize": "18px"})
        height = "document.querySelector('iframe').offsetHeight"
        fits = "() => document.body.offsetHeight <= innerHeight && document.body.scrollWidth <= innerWidth"
        page.wait_for_function(f"() => {height} === heard.findLast((each) => each.height).height")
        before = page.evaluate(height)
        form.fill(expiry="00/44")
        page.wait_for_function(f"() => {height} > {before}")
        page.frames[1].wait_for_function(fits)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
        hints = form.frame.locator("input").evaluate_all("(all) => all.map((i) => [i.autocomplete, i.inputMode])")
        assert hints == [["cc-number", "numeric"], ["cc-exp", "numeric"], ["cc-csc", "numeric"]]


def test_only_listed_styles_with_plain_values_are_applied(page, mount, site):
    good = {"color": "rgb(1, 2, 3)", "fontFamily": '"Liberation Serif", serif', "borderRadius": "2px"}
    bad = {
        "backgroundColor": f"url({site.url}/seen)",
        "borderColor": f"red; background: url({site.url}/seen)",
        "labelColor": "attr(value type(<color>))",
        "accentColor": "var(--color)",
        "fontSize": "900px",
        "backgroundImage": "none",
        "constructor": "red",
    }
    form = mount(page, good | bad)
    for name, value in {"color": good["color"], "font-family": good["fontFamily"], "border-radius": "2px"}.items():
        expect(form.number).to_have_css(name, value)
    assert form.number.evaluate("() => [...document.documentElement.style]") == [f"--{name}" for name in good]
    assert page.evaluate("heard.find((each) => each.type === 'ready').refused") == list(bad)


def test_each_side_listens_only_to_the_other(page, form):
    form.fill()
    page.evaluate("""async () => {
        window.changes = [];
        card.on("change", (change) => changes.push(change.brand));
        postMessage({type: "change", brand: "forged"}, "*");
        const other = tillgate.card().mount(document.body.appendChild(document.createElement("div")));
        await new Promise((resolve) => other.on("ready", resolve));
    }""")
    page.frames[2].evaluate("""() => {
        parent.postMessage({type: "change", brand: "forged"}, "*");
        parent.frames[0].postMessage({type: "clear"}, "*");
    }""")
    page.wait_for_function("() => heard.filter((each) => each.brand === 'forged').length === 2")
    assert "forged" not in page.evaluate("changes")
    assert page.frames[1].locator("#cvc").input_value() == "737"
    page.evaluate("card.clear()")
    expect(page.frames[1].locator("#cvc")).to_have_value("")


def test_a_frame_that_cannot_load_is_reported_and_nothing_is_sent(page, form, shop):
    page.clock.install()
    page.route("**/frame/card.html", lambda route: route.abort())
    page.evaluate("""() => new Promise((resolve) => {
        card.unmount();
        card.mount("#card");
        document.querySelector("iframe").addEventListener("load", resolve);
    })""")
    page.clock.fast_forward(6_000)
    expect(page.locator("#card")).to_contain_text("Reload the page")
    result = page.evaluate("(secret) => tillgate.confirm(secret, {card})", shop.create().client_secret)
    assert result["error"]["code"] == "card_unavailable"


def test_the_frames_policy_allows_only_its_own_files(stack):
    frame = requests.get(f"{stack.cde}/v1/frame/card.html", timeout=30)
    policy = dict(each.split(" ", 1) for each in frame.headers["Content-Security-Policy"].split("; "))
    assert policy["default-src"] == policy["form-action"] == policy["base-uri"] == "'none'"
    assert {value for name, value in policy.items() if name.endswith("-src")} == {"'none'", "'self'"}
    again = requests.get(frame.url, headers={"If-None-Match": frame.headers["ETag"]}, timeout=30)
    assert again.status_code == 304
