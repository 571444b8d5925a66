// Forms, and the dialogs in which changes are asked for and confirmed.
import type { ComponentChildren, JSX, VNode } from "preact"
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks"
import { announce, useApi } from "../state"
import { Alert, type Parent } from "./layout"

/** The text of the field with that name. */
export type Values = (name: string) => string

interface FormProps extends Parent {
  submit: string
  run: (value: Values, form: HTMLFormElement) => Promise<unknown>
  danger?: boolean
  inline?: boolean
  cancel?: () => void
  onInput?: () => void
}

export function Form(props: FormProps): VNode {
  const [error, setError] = useState("")
  const [busy, setBusy] = useState(false)
  function submit(event: JSX.TargetedSubmitEvent<HTMLFormElement>): void {
    const form = event.currentTarget
    const data = new FormData(form)
    event.preventDefault()
    // A dialog's form may be inside another.
    event.stopPropagation()
    if (busy) return
    setBusy(true)
    setError("")
    Promise.resolve()
      .then(() => props.run((name) => String(data.get(name) ?? ""), form))
      .catch((refusal: Error) => setError(refusal.message))
      .finally(() => setBusy(false))
  }
  return (
    <form class={props.inline ? "inline" : ""} onSubmit={submit} onInput={props.onInput} aria-busy={busy}>
      {props.children}
      <div class="buttons">
        {props.cancel && (
          <button type="button" onClick={props.cancel}>
            Cancel
          </button>
        )}
        <button type="submit" class={props.danger ? "danger" : "primary"}>
          {props.submit}
        </button>
      </div>
      {error && <Alert>{error}</Alert>}
    </form>
  )
}

export function Dialog({ title, close, children }: Parent & { title: string; close: () => void }): VNode {
  const dialog = useRef<HTMLDialogElement>(null)
  const id = useId()
  useLayoutEffect(() => {
    const element = dialog.current
    element?.showModal()
    // Closing gives the focus back.
    return () => element?.close()
  }, [])
  return (
    <dialog ref={dialog} onClose={close} aria-labelledby={id}>
      <h2 id={id}>{title}</h2>
      {children}
    </dialog>
  )
}

interface OpenerProps {
  label: string
  title?: string
  danger?: boolean
  children: (close: () => void) => ComponentChildren
}

export function Opener({ label, title = label, danger, children }: OpenerProps): VNode {
  const [isOpen, setOpen] = useState(false)
  const close = (): void => setOpen(false)
  return (
    <>
      <button class={danger ? "risky" : ""} onClick={() => setOpen(true)}>
        {label}
      </button>
      {isOpen && (
        <Dialog title={title} close={close}>
          {children(close)}
        </Dialog>
      )}
    </>
  )
}

interface ActionProps extends Omit<OpenerProps, "children">, Parent {
  /** Makes the change, and returns a notice of it. */
  run: (value: Values, form: HTMLFormElement) => Promise<string>
}

/** A button that asks first, in a dialog. */
export function Action({ run, children, ...opener }: ActionProps): VNode {
  return (
    <Opener {...opener}>
      {(close) => (
        <Form
          submit={opener.label}
          danger={opener.danger}
          cancel={close}
          run={(value, form) => run(value, form).then(announce).then(close)}
        >
          {children}
        </Form>
      )}
    </Opener>
  )
}

interface FieldProps {
  name: string
  label: string
  hint?: string
  value?: string | number
  required?: boolean
  readOnly?: boolean
}

const Labelled = ({ label, hint, children }: FieldProps & Parent): VNode => (
  <label>
    <span>{label}</span>
    {children}
    {hint && <small>{hint}</small>}
  </label>
)

export function Field(props: FieldProps & { type?: string; autoComplete?: string }): VNode {
  const { name, type = "text", value = "", required, readOnly, autoComplete = "off" } = props
  return (
    <Labelled {...props}>
      <input
        {...{ name, required, readOnly, autoComplete }}
        type={type as "text"}
        spellcheck={false}
        defaultValue={type === "file" ? undefined : String(value)}
      />
    </Labelled>
  )
}

export function Lines(props: FieldProps & { example?: string }): VNode {
  return (
    <Labelled {...props}>
      <textarea
        name={props.name}
        rows={3}
        spellcheck={false}
        placeholder={props.example}
        required={props.required}
        defaultValue={String(props.value ?? "")}
      />
    </Labelled>
  )
}

/** For parseTable(). */
export const TableField = (props: FieldProps & { example: string }): VNode => (
  <Lines hint="One key = value on each line. Quote a number that is meant as text." {...props} />
)

export function Choice(props: FieldProps & { options: string[] }): VNode {
  const [chosen, setChosen] = useState(props.value)
  const option = (text: string): VNode => (
    <option key={text} selected={text === chosen}>
      {text}
    </option>
  )
  return (
    <Labelled {...props}>
      <select name={props.name} required={props.required} onChange={(event) => setChosen(event.currentTarget.value)}>
        {props.options.map(option)}
      </select>
    </Labelled>
  )
}

export function useVhostNames(): string[] {
  return useApi<{ name: string }[]>("vhosts?columns=name", 30_000).data?.map(({ name }) => name) ?? []
}

export function VhostChoice({ value }: { value?: string }): VNode {
  return <Choice name="vhost" label="Virtual host" options={useVhostNames()} value={value} required />
}
