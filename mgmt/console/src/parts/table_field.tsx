// The field for a table: rows of a name, a type and a value, with an empty row at the end.
import type { JSX, VNode } from "preact"
import { useId, useState } from "preact/hooks"
import { entriesOf, type Entry, type Known, tableOf, TYPES } from "../entries"
import type { Table } from "../types"
import { Suggestions, type Values } from "./form"

const EMPTY: Entry = { name: "", type: "string", text: "" }

interface TableFieldProps {
  name: string
  label: string
  value?: Table
  /** The names to offer, each of which has its own type. */
  known?: Known[]
}

export function readTable(value: Values, name: string, known?: Known[]): Table {
  const [names = [], types = [], texts = []] = ["name", "type", "value"].map((part) =>
    value.data.getAll(`${name}-${part}`).map(String),
  )
  const entries = names.map((name, index) => ({ name, type: types[index], text: texts[index] }) as Entry)
  return tableOf(entries, known)
}

export function TableField({ name, label, value = {}, known }: TableFieldProps): VNode {
  const [entries, setEntries] = useState([...entriesOf(value), EMPTY])
  const id = useId()
  function change(index: number, part: Partial<Entry>): void {
    setEntries((before) => {
      const next = before.map((entry, at) => (at === index ? { ...entry, ...part } : entry))
      return index === before.length - 1 ? [...next, EMPTY] : next
    })
  }
  function remove(index: number, event: JSX.TargetedEvent<HTMLElement>): void {
    event.currentTarget.dispatchEvent(new Event("input", { bubbles: true }))
    setEntries(entries.toSpliced(index, 1))
  }
  function row(entry: Entry, index: number): VNode {
    const found = known?.find((each) => each.name === entry.name)
    const type = found?.type ?? entry.type
    const words = type === "boolean" ? ["true", "false"] : (found?.words ?? [])
    const input = (part: string): object => ({ name: `${name}-${part}`, "aria-label": part, placeholder: part })
    return (
      <div class="entry">
        <input
          {...input("name")}
          list={id}
          autoComplete="off"
          value={entry.name}
          onInput={(event) => change(index, { name: event.currentTarget.value })}
        />
        <select
          {...input("type")}
          value={type}
          onChange={(event) => change(index, { type: event.currentTarget.value as Entry["type"] })}
        >
          {(found ? [found.type] : TYPES).map((each) => (
            <option key={each} value={each}>
              {each}
            </option>
          ))}
        </select>
        <input
          {...input("value")}
          list={`${id}-${index}`}
          autoComplete="off"
          value={entry.text}
          onInput={(event) => change(index, { text: event.currentTarget.value })}
        />
        <Suggestions id={`${id}-${index}`} of={words} />
        <button
          type="button"
          aria-label="Remove"
          disabled={index === entries.length - 1}
          onClick={(event) => remove(index, event)}
        >
          ×
        </button>
      </div>
    )
  }
  return (
    <fieldset>
      <legend>{label}</legend>
      <Suggestions id={id} of={known?.map((each) => each.name) ?? []} />
      {entries.map(row)}
    </fieldset>
  )
}
