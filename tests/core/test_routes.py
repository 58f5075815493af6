"""Which target a method and a path reach."""

import itertools
import re

import pytest

from gateway.core.errors import Refusal
from gateway.core.routes import RouteTable

PATHS = ["/a", "/a/b", "/{id}/b", "/a/{id}", "/a/{id}/b", "/a/b/{id}"]  # in order of precedence
ROUTES = RouteTable(("GET", path, path) for path in PATHS)


def test_every_short_path_is_routed_as_a_search_of_patterns_routes_it():
    for count in range(5):
        for segments in itertools.product(["a", "b", "c", "", "{id}", "\n"], repeat=count):
            path = "/" + "/".join(segments)
            matches = ((each, re.fullmatch(each.replace("{id}", "([^/\n]+)") + "()", path)) for each in PATHS)
            if expected := next(((each, match[1]) for each, match in matches if match), None):
                assert ROUTES.resolve("GET", path) == expected
            else:
                with pytest.raises(Refusal, match="Unrecognized request URL"):
                    ROUTES.resolve("GET", path)


@pytest.mark.parametrize("path", ["/a", "/a/c"])
def test_a_wrong_method_is_refused_with_the_allowed_ones(path):
    with pytest.raises(Refusal, match="Use GET") as refused:
        ROUTES.resolve("POST", path)
    assert refused.value.status == 405
