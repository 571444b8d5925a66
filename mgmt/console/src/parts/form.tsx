// Forms and their fields.
import type { JSX, VNode } from "preact"
import { useLayoutEffect, useRef, useState } from "preact/hooks"
import { visible } from "../format"
import { Alert, type Parent } from "./layout"

/** The text of the field with that name. */
export type Values = ((name: string) => string) & { data: FormData }

type Run = (value: Values) => Promise<unknown>

interface FormProps extends Parent {
  submit: string
  run: Run
  /** A further button. Enter in a field does not press it, and nor does the second half of a double click. */
  confirm?: { label: string; danger: boolean; run: Run }
  submitsAtOnce?: boolean
  /** `run` changes nothing, so the user may cancel while it is under way. */
  onlyChecks?: boolean
  danger?: boolean
  inline?: boolean
  cancel?: () => void
  onInput?: () => void
}

export function Form(props: FormProps): VNode {
  const form = useRef<HTMLFormElement>(null)
  const [error, setError] = useState("")
  const [busy, setBusy] = useState<"checking" | "changing">()
  // A second press can come before the state has been rendered.
  const running = useRef(false)
  async function perform(run: Run): Promise<void> {
    if (running.current) return
    const data = new FormData(form.current as HTMLFormElement)
    running.current = true
    setBusy(props.onlyChecks && run === props.run ? "checking" : "changing")
    setError("")
    try {
      await run(Object.assign((name: string) => String(data.get(name) ?? ""), { data }))
    } catch (refusal) {
      setError((refusal as Error).message)
    }
    running.current = false
    setBusy(undefined)
  }
  function submit(event: JSX.TargetedSubmitEvent<HTMLFormElement>): void {
    event.preventDefault()
    // A dialog's form may be inside another.
    event.stopPropagation()
    perform(props.run)
  }
  useLayoutEffect(() => void (props.submitsAtOnce && perform(props.run)), [])
  const { confirm } = props
  const emphasis = (danger?: boolean): string => (danger ? "danger" : "primary")
  return (
    <form
      ref={form}
      class={props.inline ? "inline" : ""}
      onSubmit={submit}
      onInput={props.onInput}
      aria-busy={Boolean(busy)}
    >
      {props.children}
      {error && <Alert>{error}</Alert>}
      <div class="buttons">
        {props.cancel && (
          <button type="button" class="cancel" disabled={busy === "changing"} onClick={props.cancel}>
            Cancel
          </button>
        )}
        <button type="submit" class={confirm ? "" : emphasis(props.danger)}>
          {props.submit}
        </button>
        {confirm && (
          <button
            type="button"
            class={emphasis(confirm.danger)}
            onClick={(event) => event.detail <= 1 && perform(confirm.run)}
          >
            {confirm.label}
          </button>
        )}
      </div>
    </form>
  )
}

interface FieldProps {
  name: string
  label: string
  hint?: string
  value?: string | number
  required?: boolean
}

const Labelled = ({ label, hint, children }: Pick<FieldProps, "label" | "hint"> & Parent): VNode => (
  <label>
    <span>{label}</span>
    {children}
    {hint && <small>{hint}</small>}
  </label>
)

export const Suggestions = ({ id, of }: { id: string; of: string[] }): VNode => (
  <datalist id={id}>
    {of.map((value) => (
      <option value={value} />
    ))}
  </datalist>
)

interface TextProps extends FieldProps {
  type?: string
  autoComplete?: string
  suggestions?: string[]
  /** Says, while the user types, what is doubtful about the text. */
  warn?: (text: string) => string | false
}

export function Field(props: TextProps): VNode {
  const { name, type = "text", value = "", required, autoComplete = "off", suggestions } = props
  const [text, setText] = useState(String(value))
  const warning = props.warn?.(text)
  return (
    <Labelled {...props}>
      <input
        {...{ name, required, autoComplete }}
        type={type as "text"}
        list={suggestions && `${name}-suggestions`}
        spellcheck={false}
        defaultValue={type === "file" ? undefined : String(value)}
        onInput={(event) => setText(event.currentTarget.value)}
      />
      {suggestions && <Suggestions id={`${name}-suggestions`} of={suggestions} />}
      {warning && <small class="warn">{warning}</small>}
    </Labelled>
  )
}

export const warnOfSpaces = (name: string): string | false =>
  name !== name.trim() && "It begins or ends with a space, which every client will have to give too."

export const NameField = (props: Pick<TextProps, "warn">): VNode => (
  <Field name="name" label="Name" required warn={warnOfSpaces} {...props} />
)

/** Leaves a number that was not given out of the request. */
export const optionalInteger = (text: string): bigint | undefined => (text ? BigInt(text) : undefined)

export const Lines = (props: FieldProps): VNode => (
  <Labelled {...props}>
    <textarea name={props.name} rows={3} spellcheck={false} />
  </Labelled>
)

interface ChoiceProps extends FieldProps {
  options: readonly string[]
  /** The label of a first option, whose value is empty. */
  none?: string
  onChange?: (value: string) => void
}

export function Choice(props: ChoiceProps): VNode {
  const [chosen, setChosen] = useState(props.value)
  // Without a value of its own, an option gives its text with the spaces trimmed.
  const option = (value: string, text = visible(value)): VNode => (
    <option key={value} value={value} selected={value === chosen}>
      {text}
    </option>
  )
  function change({ currentTarget: { value } }: JSX.TargetedEvent<HTMLSelectElement>): void {
    setChosen(value)
    props.onChange?.(value)
  }
  return (
    <Labelled {...props}>
      <select name={props.name} required={props.required} onChange={change}>
        {props.none && option("", props.none)}
        {props.options.map((value) => option(value))}
      </select>
    </Labelled>
  )
}
