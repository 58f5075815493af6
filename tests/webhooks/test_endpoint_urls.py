"""In live mode, no part of a password is ever taken for a host or a path, where it would be stored in the clear."""

import pytest

from gateway.core.errors import Refusal
from gateway.webhooks.endpoint_urls import shown_url


@pytest.mark.parametrize("credentials", ["hooks:12/Ab", "first.last:12/Ab", "u:p@ss.wd/x", "first.last:12?x", "u:1#x"])
def test_credentials_that_a_bare_delimiter_cuts_short_are_refused(credentials):
    with pytest.raises(Refusal, match="Percent-encode"):
        shown_url(f"https://{credentials}@shop.example/hook", "live")


@pytest.mark.parametrize("url", ["https://shop.example/hook?to=a@b.example", "https://shop.example:8443/@hooks"])
def test_an_at_sign_that_cannot_end_credentials_is_kept(url):
    assert shown_url(url, "live") == url
