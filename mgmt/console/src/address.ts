// The page's address: a path after `#/`, and a query that keeps what was searched for and chosen.
import { useState } from "preact/hooks"
import { useEvent } from "./state"

function split(): [string, URLSearchParams] {
  const [path = "", ...query] = location.hash.split("?")
  return [path || "#/", new URLSearchParams(query.join("?"))]
}

function decode(part: string): string {
  try {
    return decodeURIComponent(part)
  } catch {
    return part
  }
}

/** The parts of the path, and a number that changes at each visit. */
export function useRoute(): [string[], number] {
  const [visit, setVisit] = useState(0)
  useEvent("hashchange", () => setVisit((before) => before + 1))
  return [split()[0].slice(2).split("/").map(decode), visit]
}

export const parameter = (name: string): string => split()[1].get(name) ?? ""

/** State that lasts over a reload and can be linked to. Changing it adds nothing to the browser's history. */
export function useParameter(name: string): [string, (value: string) => void] {
  const [value, setValue] = useState(() => parameter(name))
  function change(next: string): void {
    const [path, query] = split()
    if (next) query.set(name, next)
    else query.delete(name)
    history.replaceState(null, "", query.size ? `${path}?${query}` : path)
    setValue(next)
  }
  return [value, change]
}
