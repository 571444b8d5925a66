// The HTTP API. The login travels in a header that only this page can add, and never in a cookie, so no other site can
// act with it. It lasts as long as the tab.
const LOGIN = "leveret-login"

export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message)
  }
}

/** A tag for a path, which encodes each name that is put into it. */
export function path(parts: TemplateStringsArray, ...names: (string | number)[]): string {
  return String.raw({ raw: parts }, ...names.map(encodeURIComponent))
}

/** The default exchange has no name of its own. */
export const exchangeName = (name: string): string => name || "amq.default"

export const hasLogin = (): boolean => sessionStorage.getItem(LOGIN) !== null

export function setLogin(user: string, password: string): void {
  const bytes = new TextEncoder().encode(`${user}:${password}`)
  sessionStorage.setItem(LOGIN, btoa(String.fromCharCode(...bytes)))
}

export function forgetLogin(): void {
  sessionStorage.removeItem(LOGIN)
  dispatchEvent(new Event("logout"))
}

async function refusalOf(response: Response): Promise<ApiError> {
  const body: { error?: string; reason?: string } = await response.json().catch(() => ({}))
  // The other spelling means a missing permission.
  if (body.error === "not_authorized") {
    forgetLogin()
    return new ApiError(response.status, "The name or the password is wrong.")
  }
  return new ApiError(response.status, body.reason ?? response.statusText)
}

/** A file is sent as it is, and any other body as JSON. */
export async function request(method: string, route: string, body?: object): Promise<Response> {
  // However they are encoded, the browser takes these for folders, and would send the request to another object.
  if (/\/\.\.?([/?]|$)/.test(route))
    throw new ApiError(400, "A browser cannot reach what is named “.” or “..”. Use leveretctl.")
  const response = await fetch(`api/${route}`, {
    method,
    credentials: "omit",
    headers: { Authorization: `Basic ${sessionStorage.getItem(LOGIN)}`, "X-Requested-With": "console" },
    body: body instanceof Blob ? body : JSON.stringify(body),
  }).catch(() => Promise.reject(new ApiError(0, "The broker does not answer.")))
  if (!response.ok) throw await refusalOf(response)
  return response
}

export async function call<T = unknown>(method: string, route: string, body?: object): Promise<T> {
  return JSON.parse((await (await request(method, route, body)).text()) || "null")
}

export const get = <T>(route: string): Promise<T> => call<T>("GET", route)
