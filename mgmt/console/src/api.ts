// The HTTP API. The login travels in a header that only this page can add, and never in a cookie, so no other site can
// act with it. It lasts as long as the tab.
import { fromJson, toJson } from "./json"
import type { Named, Table } from "./types"

const LOGIN = "leveret-login"
const TOKENS = "leveret-tokens"
// The share of its lifetime after which a token is replaced.
const REFRESH_SHARE = 0.75
const READ_TIMEOUT = 8_000
const CHANGE_TIMEOUT = 30_000
const SLOW_READ_TIMEOUT = 45_000
const SLOW_ROUTES_MAX = 100

// Reads that took too long the last time. They get longer, or a large listing of a busy broker would never show.
const slowRoutes = new Set<string>()

export class ApiError extends Error {
  constructor(
    /** Zero if there was no answer. */
    readonly status: number,
    message: string,
    readonly body: Table = {},
  ) {
    super(message)
  }
}

export interface Options {
  headers?: Record<string, string>
  timeout?: number
  /** It changes nothing, although it is not a GET. */
  onlyReads?: boolean
  /** It needs no login. */
  anonymous?: boolean
}

/** What an identity provider has issued. A token from a portal comes with nothing else. */
export interface Tokens {
  access_token: string
  refresh_token?: string
  id_token?: string
  expires_in?: number
  resource?: string
  refreshAt?: number
}

/** For a PUT that must not replace anything. */
export const IF_NEW: Options = { headers: { "If-None-Match": "*" } }
/** For work that takes as long as there are messages or definitions. */
export const LONG_JOB: Options = { timeout: 600_000 }

/** A tag for a path, which encodes each name that is put into it. */
export function path(parts: TemplateStringsArray, ...names: (string | number)[]): string {
  return String.raw({ raw: parts }, ...names.map(encodeURIComponent))
}

/** The default exchange has no name of its own. */
export const exchangeName = (name: string): string => name || "amq.default"

export const queueRoute = ({ vhost, name }: Named): string => path`queues/${vhost}/${name}`
export const exchangeRoute = ({ vhost, name }: Named): string => path`exchanges/${vhost}/${exchangeName(name)}`

/** A header holds bytes, so this gives a character for each byte of the text's UTF-8. */
export const headerText = (text: string): string => String.fromCharCode(...new TextEncoder().encode(text))

export const hasLogin = (): boolean => sessionStorage.getItem(LOGIN) !== null

export function setLogin(user: string, password: string): void {
  sessionStorage.setItem(LOGIN, `Basic ${btoa(headerText(`${user}:${password}`))}`)
  sessionStorage.removeItem(TOKENS)
}

export const storedTokens = (): Tokens | null => JSON.parse(sessionStorage.getItem(TOKENS) ?? "null")

export function setToken(tokens: Tokens): void {
  const refreshAt = tokens.expires_in && Date.now() + 1000 * REFRESH_SHARE * tokens.expires_in
  sessionStorage.setItem(LOGIN, `Bearer ${tokens.access_token}`)
  sessionStorage.setItem(TOKENS, JSON.stringify({ ...tokens, refreshAt }))
}

/** The login page shows the reason. */
export function forgetLogin(reason = ""): void {
  sessionStorage.removeItem(LOGIN)
  sessionStorage.removeItem(TOKENS)
  dispatchEvent(new CustomEvent("logout", { detail: reason }))
}

let loginChange: Promise<unknown> = Promise.resolve()

/** Keeps the user logged in while `change` gives them a new password. */
export function followPassword(change: Promise<unknown>, user: string, password: string): Promise<void> {
  const followed = change.then(() => setLogin(user, password))
  loginChange = followed.catch(() => {})
  return followed
}

let refreshing: Promise<void> | undefined

async function replaceToken(old: Tokens): Promise<void> {
  const body = { resource: old.resource, refresh_token: old.refresh_token }
  const options = { anonymous: true, onlyReads: true, timeout: CHANGE_TIMEOUT }
  const fresh = await call<Partial<Tokens>>("POST", "auth/token", body, options).catch((error: ApiError) =>
    // A refusal is final, but the old token still lasts for as long as it is valid.
    error.status === 400 ? { refresh_token: undefined } : Promise.reject(error),
  )
  // The user may have logged out meanwhile.
  if (storedTokens()?.access_token === old.access_token) setToken({ ...old, ...fresh })
}

/** A provider may accept each refresh token only once, so all requests wait for the same attempt. */
async function refresh(): Promise<void> {
  const tokens = storedTokens()
  if (tokens?.refresh_token) await (refreshing ??= replaceToken(tokens).finally(() => (refreshing = undefined)))
}

interface Answer {
  status: number
  headers: Headers
  text: string
}

async function exchange(method: string, route: string, body: object | undefined, options: Options): Promise<Answer> {
  const onlyReads = options.onlyReads ?? method === "GET"
  const login = (!options.anonymous && sessionStorage.getItem(LOGIN)) || "Basic "
  const readTimeout = slowRoutes.has(route) ? SLOW_READ_TIMEOUT : READ_TIMEOUT
  const since = performance.now()
  try {
    const response = await fetch(`api/${route}`, {
      method,
      credentials: "omit",
      // The browser would make a request wait for an earlier one with the same address, beyond its timeout.
      cache: "no-store",
      headers: { Authorization: login, "X-Requested-With": "console", ...options.headers },
      body: body instanceof Blob ? body : body && toJson(body),
      signal: AbortSignal.timeout(options.timeout ?? (onlyReads ? readTimeout : CHANGE_TIMEOUT)),
    })
    return { status: response.status, headers: response.headers, text: await response.text() }
  } catch {
    throw new ApiError(0, `The broker does not answer.${onlyReads ? "" : " The change may or may not have been made."}`)
  } finally {
    if (slowRoutes.size >= SLOW_ROUTES_MAX) slowRoutes.clear()
    // The margin allows for the coarse clock of browsers.
    if (performance.now() - since > 0.9 * READ_TIMEOUT) slowRoutes.add(route)
    else slowRoutes.delete(route)
  }
}

function refusalOf({ status, text }: Answer): ApiError {
  // A proxy's own error page is not JSON.
  const body = text.startsWith("{") ? fromJson<Table>(text) : {}
  return new ApiError(status, String(body.reason ?? `The request failed with the status ${status}.`), body)
}

/** A file is sent as it is, and any other body as JSON. */
export async function request(method: string, route: string, body?: object, options: Options = {}): Promise<Answer> {
  // However they are encoded, the browser takes these for folders, and would send the request to another object.
  if (/\/\.\.?([/?]|$)/.test(route))
    throw new ApiError(400, "A browser cannot reach what is named “.” or “..”. Use leveretctl.")
  // This fails while the provider is away, and the token may outlast that.
  if (!options.anonymous && Date.now() >= (storedTokens()?.refreshAt ?? Infinity)) await refresh().catch(() => {})
  const login = sessionStorage.getItem(LOGIN)
  let answer = await exchange(method, route, body, options)
  // A request whose token has expired was not carried out, so it can be repeated.
  if (answer.status === 401 && storedTokens() && refusalOf(answer).body.error === "not_authorized") {
    if (sessionStorage.getItem(LOGIN) === login) await refresh()
    if (hasLogin() && sessionStorage.getItem(LOGIN) !== login) answer = await exchange(method, route, body, options)
  }
  if (answer.status < 300) return answer
  const refusal = refusalOf(answer)
  // The other spelling means a missing permission.
  if (refusal.body.error !== "not_authorized") throw refusal
  if (storedTokens()) {
    const reason = "Your token has expired, or the broker does not accept it. The broker's log has the cause."
    forgetLogin(reason)
    throw new ApiError(answer.status, reason)
  }
  if (method === "GET" || options.onlyReads) {
    await loginChange
    if (hasLogin() && sessionStorage.getItem(LOGIN) !== login) return request(method, route, body, options)
  }
  if (hasLogin()) forgetLogin("Your login is no longer valid: its password has changed, or its user was deleted.")
  throw new ApiError(answer.status, "The name or the password is wrong.")
}

export async function call<T = unknown>(method: string, route: string, body?: object, options?: Options): Promise<T> {
  return fromJson((await request(method, route, body, options)).text || "null")
}

export const get = <T>(route: string, options?: Options): Promise<T> => call<T>("GET", route, undefined, options)

/** Gives undefined for an object that does not exist. */
export const find = <T>(route: string): Promise<T | undefined> =>
  get<T>(route).catch((error: ApiError) => (error.status === 404 ? undefined : Promise.reject(error)))

/** Declares a queue or an exchange. The broker takes a repeated declaration, but nothing is added then. */
export async function declare(route: string, body: object): Promise<void> {
  if ((await find(`${route}?columns=name`)) || (await request("PUT", route, body)).status !== 201)
    throw new Error("That name is in use already. Nothing was changed.")
}
