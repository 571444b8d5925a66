// Numbers and values as people read and type them.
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
export const rate = (stats: Stats | undefined, name: Measure): string => `${compact(rateOf(stats, name))}/s`

function inUnits(value: number | undefined, units: [number, string][]): string {
  if (value === undefined) return "–"
  const [size, name] = units.findLast(([size]) => value >= size) ?? units[0] ?? [1, ""]
  return `${Number((value / size).toPrecision(value >= 10 * size ? 3 : 2))} ${name}`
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
    return JSON.parse(text)
  } catch {
    return text
  }
}

/** A string is quoted only where it would otherwise read as something else. */
export const show = (value: unknown): string =>
  typeof value === "string" && value && parseValue(value.trim()) === value && !value.includes("\n")
    ? value
    : JSON.stringify(value)

export const showTable = (table: Table, separator = ", "): string =>
  Object.entries(table)
    .map(([key, value]) => `${key} = ${show(value)}`)
    .join(separator)

/** Reads lines of `key = value`. */
export function parseTable(text: string): Table {
  const entries = text
    .split("\n")
    .filter((line) => line.trim())
    .map((line) => {
      const [key = "", ...value] = line.split("=")
      if (value.length === 0) throw new Error(`“${line}” is not of the form key = value.`)
      return [key.trim(), parseValue(value.join("=").trim())]
    })
  return Object.fromEntries(entries)
}
