"""The system's Chromium, headless, and a person in front of it."""

import shutil

from playwright.sync_api import expect

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 390, "height": 780}

expect.set_options(timeout=15_000)


def launch(playwright):
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "The console's tests need `chromium` on PATH; run scripts/setup."
    return playwright.chromium.launch(executable_path=path, args=FLAGS)


def watch(page, problems):
    """Adds each script error and each breach of the content security policy to `problems`."""
    page.on("pageerror", problems.append)
    page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
    return page


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def log_in(page, url, name, password):
    """Goes to `url` by way of the login page."""
    page.goto(url)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    button(page, "Log in").click()
    expect(button(page, "Log out")).to_be_visible()
    return page


def scrolls_sideways(page):
    return page.locator("html").evaluate("root => root.scrollWidth > root.clientWidth")
