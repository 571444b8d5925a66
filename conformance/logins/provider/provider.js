// An OpenID provider for tests. It takes any name with the password "secret", and grants whatever scopes are asked for.
//
//   node provider.js HOST PORT CERTIFICATE KEY CONSOLE_URL
import { generateKeyPairSync } from "node:crypto"
import { readFileSync } from "node:fs"
import { createServer } from "node:https"
import { argv, stdout } from "node:process"
import { text } from "node:stream/consumers"
import { URL, URLSearchParams } from "node:url"
import Provider from "oidc-provider"

const [host, port, certificate, key, page] = argv.slice(2)
const RESOURCE = "urn:rabbitmq"
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 })

const browserClient = {
  grant_types: ["authorization_code", "refresh_token"],
  redirect_uris: [`${page}js/oidc-oauth/login-callback.html`],
  post_logout_redirect_uris: [page],
}

async function grantEverything({ oidc }) {
  const grant = new oidc.provider.Grant({ clientId: oidc.client.clientId, accountId: oidc.session.accountId })
  grant.addOIDCScope(oidc.params.scope)
  grant.addResourceScope(RESOURCE, oidc.params.scope)
  await grant.save()
  return grant
}

const provider = new Provider(`https://${host}:${port}`, {
  clients: [
    {
      client_id: "service",
      client_secret: "service-secret",
      token_endpoint_auth_method: "client_secret_post",
      grant_types: ["client_credentials"],
      response_types: [],
    },
    { client_id: "public", token_endpoint_auth_method: "none", ...browserClient },
    {
      client_id: "confidential",
      client_secret: "console&secret",
      token_endpoint_auth_method: "client_secret_post",
      ...browserClient,
    },
  ],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["for tests"] },
  pkce: { required: () => true },
  findAccount: (context, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  loadExistingGrant: grantEverything,
  issueRefreshToken: () => true,
  rotateRefreshToken: true,
  clientBasedCORS: (context, origin) => origin === new URL(page).origin,
  renderError: (context, error) => (context.body = JSON.stringify(error)),
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    rpInitiatedLogout: {
      logoutSource: (context, form) =>
        (context.body = `<main>${form}<button form="op.logoutForm" name="logout" value="yes">Sign out</button></main>`),
    },
    resourceIndicators: {
      defaultResource: () => RESOURCE,
      useGrantedResource: () => true,
      getResourceServerInfo: ({ oidc }) => ({
        audience: "rabbitmq",
        scope: oidc.params.scope ?? oidc.entities.Grant.getResourceScope(RESOURCE),
        accessTokenFormat: "jwt",
      }),
    },
  },
})

async function interact(request, response) {
  const form = new URLSearchParams(await text(request))
  if (form.has("cancel")) return provider.interactionFinished(request, response, { error: "access_denied" })
  if (form.get("password") === "secret")
    return provider.interactionFinished(request, response, { login: { accountId: form.get("login") } })
  response.setHeader("Content-Type", "text/html")
  response.end(`<main><form method="post"><input name="login"><input name="password" type="password">
    <button>Continue</button><button name="cancel">Cancel</button></form></main>`)
}

const serve = provider.callback()
createServer({ cert: readFileSync(certificate), key: readFileSync(key) }, (request, response) =>
  (request.url.startsWith("/interaction/") ? interact : serve)(request, response),
).listen(port, host, () => stdout.write("listening\n"))
