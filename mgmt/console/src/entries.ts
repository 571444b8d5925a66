// The typed rows of headers, properties, arguments and policies. What cannot be stored as it was typed is refused.
import { isNumber, isSafeNumber, LosslessNumber, parse } from "lossless-json"
import { toJson } from "./json"
import type { Table } from "./types"

export const TYPES = ["string", "integer", "number", "boolean", "JSON"] as const

export interface Entry {
  name: string
  type: (typeof TYPES)[number]
  text: string
}

/** A name that the broker acts on. */
export interface Known {
  name: string
  type: Entry["type"]
  min?: number
  words?: string[]
}

function readInteger({ name, text }: Entry, min?: number): bigint {
  if (!/^-?\d+$/.test(text)) throw new Error(`${name} must be an integer, and “${text}” is not.`)
  const value = BigInt(text)
  if (BigInt.asIntN(64, value) !== value) throw new Error(`${name} does not fit into 64 bits. Make it a string.`)
  if (min !== undefined && value < min) throw new Error(`${name} must be at least ${min}.`)
  return value
}

function checkDouble(name: string, text: string): void {
  if (!isNumber(text)) throw new Error(`${name} must be a number, and “${text}” is not.`)
  if (!isSafeNumber(text)) throw new Error(`${name} would not stay ${text} as a double. Make it a string.`)
}

function readJson({ name, text }: Entry): unknown {
  return parse(text, null, (number) => {
    if (/[.eE]/.test(number)) checkDouble(name, number)
    return new LosslessNumber(number)
  })
}

function readValue(entry: Entry, known?: Known): unknown {
  const { name, type, text } = entry
  const words = type === "boolean" ? ["true", "false"] : known?.words
  if (words && !words.includes(text)) throw new Error(`${name} must be one of ${words.join(", ")}.`)
  switch (type) {
    case "string":
      return text
    case "integer":
      return readInteger(entry, known?.min)
    case "number":
      checkDouble(name, text)
      // Without a point or an exponent, the broker would store an integer.
      return new LosslessNumber(/[.eE]/.test(text) ? text : `${text}.0`)
    case "boolean":
      return text === "true"
    case "JSON":
      return readJson(entry)
  }
}

const simplify = (name: string): string => name.toLowerCase().replace(/^x-|[^a-z]/g, "")

function refuseName(name: string, known: Known[]): never {
  const similar = known.find((each) => simplify(each.name) === simplify(name))
  throw new Error(`“${name}” would have no effect here. ${similar ? `Use ${similar.name}.` : "Choose a listed name."}`)
}

/** With `known`, only those names are taken. */
export function tableOf(entries: Entry[], known?: Known[]): Table {
  const table = new Map<string, unknown>()
  for (const entry of entries.filter(({ name, text }) => name || text)) {
    if (!entry.name) throw new Error(`The value “${entry.text}” has no name.`)
    if (table.has(entry.name)) throw new Error(`${entry.name} is given twice.`)
    const found = known && (known.find(({ name }) => name === entry.name) ?? refuseName(entry.name, known))
    table.set(entry.name, readValue({ ...entry, type: found?.type ?? entry.type }, found))
  }
  return Object.fromEntries(table)
}

function entryOf([name, value]: [string, unknown]): Entry {
  if (typeof value === "string") return { name, type: "string", text: value }
  return { name, type: "JSON", text: toJson(value) }
}

export const entriesOf = (table: Table): Entry[] => Object.entries(table).map(entryOf)
