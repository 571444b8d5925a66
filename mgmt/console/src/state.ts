// What pages share: the user, notices, and data that stays current.
import { createContext } from "preact"
import { useContext, useEffect, useLayoutEffect, useState } from "preact/hooks"
import { ApiError, get } from "./api"
import type { User } from "./types"

const POLL_INTERVAL = 2500
// So that a long listing takes no more than this share of the broker's time.
const BUSY_SHARE = 1 / 20

export const CurrentUser = createContext<User>({ name: "", tags: [] })

/** An administrator has them all. */
export const hasTag = ({ tags }: User, tag: string): boolean => tags.includes(tag) || tags.includes("administrator")

export const useMay = (tag = "administrator"): boolean => hasTag(useContext(CurrentUser), tag)

export const useOwnName = (): string => useContext(CurrentUser).name

/** Listens from the moment of rendering: a plain effect waits for the paint, and would miss what comes before. */
export function useEvent<E extends Event>(name: string, listener: (event: E) => void): void {
  useLayoutEffect(() => {
    addEventListener(name, listener as EventListener)
    return () => removeEventListener(name, listener as EventListener)
  }, [name])
}

/** Tells the user of a change that was made, and has all that is shown loaded again. */
export function announce(notice: string): void {
  dispatchEvent(new CustomEvent("changed", { detail: notice }))
}

export interface Loaded<T> {
  data?: T
  /** When the data came. With an `error` too, it is no longer current. */
  at?: number
  error?: ApiError
}

const isOutage = ({ status }: ApiError): boolean => status === 0 || status >= 500

/** Loads again after each change, and every `interval` while the tab is in view. What came for an earlier `key` stays
 * until there is more. */
export function usePoll<T>(key: string, load: () => Promise<T>, interval = POLL_INTERVAL): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T>>({})
  const [reloads, setReloads] = useState(0)
  const reload = (): void => setReloads((before) => before + 1)
  useEvent("changed", reload)
  useEvent("visibilitychange", () => !document.hidden && interval < Infinity && reload())
  useEffect(() => {
    let timer = 0
    let wanted = true
    async function poll(): Promise<void> {
      const since = performance.now()
      const next: Loaded<T> = await load().then(
        (data) => ({ data, at: Date.now() }),
        (error) => ({ error }),
      )
      if (!wanted) return
      // While the broker is away, what it last said stays, and so does any dialog that is open over it.
      setLoaded((last) => (next.error && isOutage(next.error) ? { ...last, ...next } : next))
      const fairPause = Math.min((performance.now() - since) / BUSY_SHARE, 10 * interval)
      const pause = next.error ? POLL_INTERVAL : Math.max(interval, fairPause)
      if (pause < Infinity) timer = setTimeout(() => document.hidden || poll(), pause)
    }
    poll()
    return () => {
      wanted = false
      clearTimeout(timer)
    }
  }, [key, reloads])
  return loaded
}

export const useApi = <T>(route: string, interval?: number): Loaded<T> => usePoll(route, () => get<T>(route), interval)
