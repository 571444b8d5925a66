// Adds, edits and deletes the parameters that define bridges.
import type { VNode } from "preact"
import { call, IF_NEW, path } from "../api"
import { asText, visible } from "../format"
import type { Named, Parameter, Table } from "../types"
import { Action } from "./dialog"
import { Choice, Field, NameField, type Values } from "./form"
import { VhostChoice } from "./vhost_choice"

export interface Key {
  name: string
  label: string
  hint?: string
  type?: "uris" | "number"
  words?: string[]
  required?: boolean
}

export interface Component {
  name: string
  noun: string
  keys: Key[]
  /** What a deletion does. */
  effect: string
}

const routeOf = (component: Component, { vhost, name }: Named): string =>
  path`parameters/${component.name}/${vhost}/${name}`

function textOf(value: unknown): string {
  if (value === undefined) return ""
  return Array.isArray(value) ? value.join(" ") : asText(value)
}

/** A key that the form lacks, or whose text is unchanged, keeps its value. */
function readValue({ keys }: Component, value: Values, before: Table): Table {
  const after = { ...before }
  for (const { name, type } of keys) {
    const text = value(name)
    if (text === textOf(before[name])) continue
    const words = text.trim().split(/\s+/)
    if (!text) after[name] = undefined
    else if (type === "uris") after[name] = words.length > 1 ? words : words[0]
    else after[name] = type === "number" && /^\d+$/.test(text) ? BigInt(text) : text
  }
  return after
}

export function EditParameter({ component, given }: { component: Component; given?: Parameter }): VNode {
  async function run(value: Values): Promise<string> {
    const named = given ?? { vhost: value("vhost"), name: value("name") }
    const body = { value: readValue(component, value, given?.value ?? {}) }
    await call("PUT", routeOf(component, named), body, given ? {} : IF_NEW)
    return `Saved ${visible(named.name)}. Its state shows whether it can connect.`
  }
  const field = (key: Key): VNode => {
    const props = { name: key.name, label: key.label, hint: key.hint, value: textOf(given?.value[key.name]) }
    return key.words ? (
      <Choice {...props} options={key.words} none="Default" />
    ) : (
      <Field {...props} required={key.required} />
    )
  }
  return (
    <Action
      label={given ? "Edit" : `Add ${component.noun}`}
      title={given && `Edit ${visible(given.name)}`}
      vhost={given?.vhost}
      run={run}
    >
      <div class="pairs">
        {!given && <NameField />}
        {!given && <VhostChoice />}
      </div>
      {component.keys.filter(({ type }) => type === "uris").map(field)}
      <div class="pairs">{component.keys.filter(({ type }) => type !== "uris").map(field)}</div>
    </Action>
  )
}

export function DeleteParameter({ component, named }: { component: Component; named: Named }): VNode {
  const run = (): Promise<string> =>
    call("DELETE", routeOf(component, named)).then(() => `Deleted ${visible(named.name)}.`)
  return (
    <Action label="Delete" title={`Delete ${visible(named.name)}?`} vhost={named.vhost} danger run={run}>
      <p>{component.effect}</p>
    </Action>
  )
}
