// Numbers and values as people read them.
import { fromJson, toJson } from "./json"
import type { Lengths, Measure, Stats, Table } from "./types"

const whole = new Intl.NumberFormat("en")
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 })

export const count = (value: number | undefined): string => (value === undefined ? "–" : whole.format(value))
export const compact = (value: number): string => short.format(value)
export const counted = (value: number | undefined, noun: string): string =>
  `${value === undefined ? "an unknown number of" : count(value)} ${noun}${value === 1 ? "" : "s"}`

export const length = (of: Lengths, name: "messages" | "messages_ready" | "messages_unacknowledged"): string =>
  count(of[name]) + (of.stale && of[name] !== undefined ? " (stale)" : "")

export const rateOf = (stats: Stats | undefined, name: Measure): number => stats?.[`${name}_details`]?.rate ?? 0
export const rate = (stats: Stats | undefined, name: Measure): string =>
  stats?.[`${name}_details`] ? `${compact(rateOf(stats, name))}/s` : "–"

/** What a deletion takes along. The count of something unavailable is not known, and must not read as none. */
export function loss(of: Lengths, name: "messages" | "messages_ready", noun: string): string {
  const lastKnown = of.stale && of[name] ? ` (at least ${count(of[name])} when last seen)` : ""
  return counted(of.stale ? undefined : of[name], noun) + lastKnown
}

export const clock = (time: number): string => new Date(time).toTimeString().slice(0, 8)
export const dateTime = (time: number): string => new Date(time).toLocaleString("sv")

/** Quotes a name whose spaces a page would not show. */
export const visible = (name: string): string =>
  /^\s|\s$|\s\s/.test(name) ? `“${name.replace(/\s/g, "\u00a0")}”` : name

function inUnits(value: number | undefined, units: [number, string][]): string {
  if (value === undefined) return "–"
  const [size, name] = units.findLast(([size]) => value >= size) ?? units[0] ?? [1, ""]
  return `${Number((value / size).toPrecision(value >= 10 * size ? 3 : 2))}\u00a0${name}`
}

export const bytes = (value: number | undefined): string =>
  inUnits(value, [
    [1, "B"],
    [2 ** 10, "KiB"],
    [2 ** 20, "MiB"],
    [2 ** 30, "GiB"],
    [2 ** 40, "TiB"],
  ])

export const duration = (seconds: number | undefined): string =>
  inUnits(seconds && Math.round(seconds), [
    [1, "s"],
    [60, "min"],
    [3600, "h"],
    [86400, "days"],
  ])

function parseValue(text: string): unknown {
  try {
    return fromJson(text)
  } catch {
    return text
  }
}

/** A string is quoted only where it would otherwise read as something else. */
export const show = (value: unknown): string =>
  typeof value === "string" && value && parseValue(value.trim()) === value && !value.includes("\n")
    ? value
    : toJson(value)

/** For what a client has sent where a string belongs. String() would throw on a table that has the key “toString”. */
export const asText = (value: unknown): string => (typeof value === "string" ? value : toJson(value))

export const showTable = (table: Table, separator = ", "): string =>
  Object.entries(table)
    .map(([key, value]) => `${key} = ${show(value)}`)
    .join(separator)
