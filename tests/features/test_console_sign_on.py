"""Signing in to the console through a real OpenID provider."""
import json
import urllib.parse

import pytest

from harness import HOST, eventually, running
from tokens import CHAIN, Provider, Signer
from wire import Web

PORTAL_KEY = Signer("portal", "ES256")
PAGE = f"http://{HOST}:26271/broker/"
TOKENS = "JSON.parse(sessionStorage.getItem('leveret-tokens'))"


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with Provider(tmp_path_factory.mktemp("provider"), PAGE) as started:
        yield started


@pytest.fixture(scope="module")
def site(tmp_path_factory, provider):
    """Both of the provider's clients get tokens for the audience `rabbitmq`."""
    folder = tmp_path_factory.mktemp("sign_on")
    servers = """
        rabbitmq.label = Public
        secret.oauth_client_id = confidential
        secret.oauth_client_secret = console&secret
        portal.oauth_initiated_logon_type = idp_initiated
        hidden.disabled = true
        """.strip().splitlines()
    with running(folder, *CHAIN, *provider.settings(), PORTAL_KEY.setting(folder), "management.path_prefix = /broker",
                 *(f"auth_oauth2.resource_servers.{name}.id = {name}" for name in ("secret", "portal", "hidden")),
                 "management.oauth_enabled = true", "management.oauth_client_id = public",
                 "management.oauth_scopes = openid rabbitmq.tag:administrator rabbitmq.configure:*/*",
                 "management.oauth_authorization_endpoint_params.ui_locales = en",
                 *("management.oauth_resource_servers." + line.strip() for line in servers), first=6) as site:
        yield site
    assert "eyJ" not in site.log and "console&secret" not in site.log


def fetch(site, method, path, body=None, prefix="/broker", **headers):
    web = Web(site.node, None)
    web.connection.request(method, f"{prefix}/{path}", body, headers)
    response = web.connection.getresponse()
    return response, response.read().decode()


def access_token(browser):
    return browser.driver.execute_script(f"return {TOKENS}.access_token")


@pytest.mark.parametrize("label", ["Public", "secret"])
def test_a_user_signs_in_stays_signed_in_and_signs_out(site, browser, label):
    browser.driver.get(PAGE + "#/vhosts")
    browser.await_text("Sign in to portal")
    assert browser.buttons() == {"Sign in to Public", "Sign in to secret", "Sign in to portal"}
    browser.click(f"Sign in to {label}")
    browser.submit("Continue", login="maria", password="secret")
    browser.await_text("maria", "aside")
    assert browser.driver.current_url == PAGE + "#/vhosts"

    # First the token is due to be replaced, and then the broker refuses it, as it does once it has expired.
    for change in (f"sessionStorage.setItem('leveret-tokens', JSON.stringify({{...{TOKENS}, refreshAt: 1}}))",
                   "sessionStorage.setItem('leveret-login', 'Bearer a.b.c')"):
        before = access_token(browser)
        browser.driver.execute_script(change)
        browser.go("users")
        eventually(lambda: access_token(browser) != before)
        browser.await_text("guest", "main")

    browser.click("Log out", "aside")
    browser.click("Sign out")
    browser.await_text("Sign in to portal")
    assert browser.driver.execute_script("return sessionStorage.length") == 0
    browser.click(f"Sign in to {label}")
    browser.click("Cancel")
    browser.await_text("The identity provider has refused: access_denied", ".alert")


def test_an_answer_that_this_tab_has_not_asked_for_is_refused(site, browser):
    browser.driver.get(PAGE + "js/oidc-oauth/login-callback.html?code=a&state=b")
    browser.await_text("That sign-in was not started in this tab", ".alert")


def test_a_portal_posts_a_token(site, provider, browser):
    def post(token):
        browser.driver.get("data:text/html," + urllib.parse.quote(
            f'<main><form method="post" action="{PAGE}login"><input name="access_token" value="{token}">'
            "<button>Open</button></form></main>"))
        browser.click("Open")
    post(PORTAL_KEY.token(aud="portal", iss=provider.issuer, scope="portal.tag:management", sub="olga"))
    browser.await_text("olga", "aside")
    assert browser.driver.current_url == PAGE
    post(PORTAL_KEY.token(aud="portal", iss=provider.issuer, exp=1))
    browser.await_text("Your token has expired, or the broker does not accept it", ".alert")
    assert fetch(site, "POST", "login", 'access_token="><b>.a.b')[0].status == 400


def test_the_page_gets_no_secret_and_connects_only_to_the_broker(site):
    start = json.dumps({"resource": "secret", "redirect_uri": PAGE})
    texts = [fetch(site, "GET", "api/auth")[1], fetch(site, "POST", "api/auth/authorize", start)[1]]
    assert all("confidential" in text and "console" not in text for text in texts)
    query = dict(urllib.parse.parse_qsl(json.loads(texts[1])["url"].partition("?")[2]))
    assert (query["code_challenge_method"], query["ui_locales"]) == ("S256", "en")
    for response, _ in (fetch(site, "GET", ""), fetch(site, "POST", "login", "access_token=a.b.c")):
        policy = response.headers["Content-Security-Policy"]
        assert "connect-src 'self';" in policy and "form-action 'none';" in policy and "unsafe" not in policy


def test_the_broker_lends_its_secret_to_no_other_grant_and_no_other_site(site):
    def redeem(headers={}, **body):
        response, text = fetch(site, "POST", "api/auth/token", json.dumps({"resource": "secret"} | body), **headers)
        return response.status, json.loads(text)["reason"]
    assert redeem(grant_type="client_credentials")[0] == 400
    assert redeem(refresh_token="a&grant_type=client_credentials") == (
        400, "The identity provider has refused: invalid_grant")
    assert redeem(resource="hidden", refresh_token="a")[0] == 400
    assert redeem({"Origin": "https://other.test"}, refresh_token="a")[0] == 403


def test_passwords_can_stay_while_the_provider_is_away(start, browser):
    site = start(*CHAIN, f"auth_oauth2.issuer = https://{HOST}:26429", "management.oauth_enabled = true",
                 "management.oauth_client_id = public", "management.oauth_disable_basic_auth = false")
    browser.driver.get(f"http://{HOST}:{site.node.http_port}")
    browser.click("Sign in")
    browser.await_text("The identity provider is not available: cannot download", ".alert")
    browser.submit("Log in", user="guest", password="guest")
    browser.await_text("guest", "aside")
    assert fetch(site, "POST", "login", "access_token=a.b.c", prefix="")[0].status == 404
