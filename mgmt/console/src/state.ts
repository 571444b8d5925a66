// What pages share: the address, the user, notices, and data that stays current.
import { createContext } from "preact"
import { useContext, useEffect, useLayoutEffect, useState } from "preact/hooks"
import { ApiError, get } from "./api"
import type { User } from "./types"

const POLL_INTERVAL = 2500
// So that a long listing takes no more than this share of the broker's time.
const BUSY_SHARE = 1 / 20

export const CurrentUser = createContext<User>({ name: "", tags: [] })

/** Whether the user has that tag, or is an administrator. */
export function useMay(tag = "administrator"): boolean {
  const { tags } = useContext(CurrentUser)
  return tags.includes(tag) || tags.includes("administrator")
}

/** Listens from the moment of rendering: a plain effect waits for the paint, and would miss what comes before. */
export function useEvent<E extends Event>(name: string, listener: (event: E) => void): void {
  useLayoutEffect(() => {
    addEventListener(name, listener as EventListener)
    return () => removeEventListener(name, listener as EventListener)
  }, [name])
}

function decode(part: string): string {
  try {
    return decodeURIComponent(part)
  } catch {
    return part
  }
}

/** The parts of the address after `#/`. */
export function useRoute(): string[] {
  const [hash, setHash] = useState(location.hash)
  useEvent("hashchange", () => setHash(location.hash))
  return hash.slice(2).split("/").map(decode)
}

/** Tells the user of a change that was made, and has all that is shown loaded again. */
export function announce(notice: string): void {
  dispatchEvent(new CustomEvent("changed", { detail: notice }))
}

export interface Loaded<T> {
  data?: T
  error?: ApiError
}

/** Loads again and again, while the tab is in view. What came for an earlier `key` stays until there is more. */
export function usePoll<T>(key: string, load: () => Promise<T>, interval = POLL_INTERVAL): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T>>({})
  const [changes, setChanges] = useState(0)
  useEvent("changed", () => setChanges((before) => before + 1))
  useEffect(() => {
    let timer = 0
    let wanted = true
    async function poll(isFirst: boolean): Promise<void> {
      const since = performance.now()
      if (isFirst || !document.hidden) {
        const next: Loaded<T> = await load().then(
          (data) => ({ data }),
          (error) => ({ error }),
        )
        // While the broker is away, what it last said is better than nothing.
        if (wanted) setLoaded((last) => (next.error?.status === 0 ? { ...last, ...next } : next))
      }
      const pause = Math.max(interval, Math.min((performance.now() - since) / BUSY_SHARE, 10 * interval))
      if (wanted) timer = setTimeout(() => poll(false), pause)
    }
    poll(true)
    return () => {
      wanted = false
      clearTimeout(timer)
    }
  }, [key, changes])
  return loaded
}

export const useApi = <T>(route: string, interval?: number): Loaded<T> => usePoll(route, () => get<T>(route), interval)
