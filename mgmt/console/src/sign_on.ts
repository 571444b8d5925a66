// Signing in through an identity provider. The broker builds the provider's addresses and redeems the code.
import { call, forgetLogin, get, type Options, setToken, storedTokens, type Tokens } from "./api"

const ATTEMPT = "leveret-sign-on"
const ANONYMOUS: Options = { anonymous: true, onlyReads: true, timeout: 30_000 }

export interface Resource {
  id: string
  label?: string
  oauth_provider_url: string
  oauth_initiated_logon_type: string
}

export interface SignOn {
  oauth_resource_servers?: Record<string, Resource>
  oauth_disable_basic_auth?: boolean
}

interface Attempt {
  resource: string
  state: string
  code_verifier: string
  /** The page to show afterwards. */
  hash: string
}

const addressOf = (path: string): string => new URL(path, location.href).href
const callback = (): string => addressOf("js/oidc-oauth/login-callback.html")

export const findSignOn = (): Promise<SignOn> => get<SignOn>("auth", { anonymous: true })

/** Leaves the page for the provider's. */
export async function beginSignOn({ id, oauth_provider_url, oauth_initiated_logon_type }: Resource): Promise<void> {
  if (oauth_initiated_logon_type === "idp_initiated") return location.assign(oauth_provider_url)
  const body = { resource: id, redirect_uri: callback() }
  const { url, ...secrets } = await call<Attempt & { url: string }>("POST", "auth/authorize", body, ANONYMOUS)
  sessionStorage.setItem(ATTEMPT, JSON.stringify({ ...secrets, resource: id, hash: location.hash }))
  location.assign(url)
}

/** Takes the token that a portal has posted, or the provider's answer, if the page was opened with either. */
export async function finishSignOn(): Promise<void> {
  const posted = document.querySelector<HTMLMetaElement>("meta[name=access-token]")
  if (posted) {
    posted.remove()
    history.replaceState(null, "", "./")
    return setToken({ access_token: posted.content })
  }
  const answer = new URLSearchParams(location.search)
  if (!answer.has("state")) return
  const attempt: Attempt | null = JSON.parse(sessionStorage.getItem(ATTEMPT) ?? "null")
  history.replaceState(null, "", `./${attempt?.hash ?? ""}`)
  // Otherwise another site could sign the user in to an account of its own choice.
  if (answer.get("state") !== attempt?.state) throw new Error("That sign-in was not started in this tab. Try again.")
  sessionStorage.removeItem(ATTEMPT)
  if (answer.has("error"))
    throw new Error(`The identity provider has refused: ${answer.get("error_description") ?? answer.get("error")}`)
  const { resource, code_verifier } = attempt
  const body = { resource, code_verifier, code: answer.get("code"), redirect_uri: callback() }
  setToken({ ...(await call<Tokens>("POST", "auth/token", body, ANONYMOUS)), resource })
}

/** Also ends the session at the provider, which would otherwise sign the next person in without asking. */
export async function logOut(): Promise<void> {
  const { resource, id_token } = storedTokens() ?? {}
  forgetLogin()
  if (!resource) return
  try {
    const body = { resource, id_token_hint: id_token, post_logout_redirect_uri: addressOf("./") }
    const { url } = await call<{ url?: string }>("POST", "auth/logout", body, ANONYMOUS)
    if (url) location.assign(url)
  } catch (error) {
    forgetLogin(`You are still signed in at the identity provider. ${(error as Error).message}`)
  }
}
