"""Every link within the manual leads to a file, and to a heading in it."""

import re

from loadtests.harness.stack import ROOT


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_no_link_is_broken():
    links = [
        (page, page.parent / (path or page.name), anchor)
        for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"))
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page))
    ]
    broken = [link for link in links if not link[1].exists() or (link[2] and link[2] not in anchors(link[1]))]
    assert links and broken == []
