// The dialogs in which changes are asked for and confirmed.
import { type ComponentChildren, createContext, type VNode } from "preact"
import { useContext, useId, useLayoutEffect, useRef, useState } from "preact/hooks"
import { visible } from "../format"
import { announce } from "../state"
import { Form, type Values } from "./form"
import type { Parent } from "./layout"

/** The vhost of the page's object, which its dialogs name. */
export const InVhost = createContext<string | undefined>(undefined)

function Dialog({
  title,
  vhost,
  close,
  children,
}: Parent & { title: string; vhost?: string; close: () => void }): VNode {
  const dialog = useRef<HTMLDialogElement>(null)
  const id = useId()
  useLayoutEffect(() => {
    const element = dialog.current
    // A request that has gone cannot be taken back, so Escape must not seem to cancel it.
    const holdOpen = (event: KeyboardEvent): void => {
      if (event.key === "Escape" && element?.querySelector(".cancel:disabled")) event.preventDefault()
    }
    element?.showModal()
    addEventListener("keydown", holdOpen)
    return () => {
      removeEventListener("keydown", holdOpen)
      // Closing gives the focus back.
      element?.close()
    }
  }, [])
  return (
    <dialog ref={dialog} onClose={close} aria-labelledby={id}>
      <h2 id={id}>
        {title}
        {vhost !== undefined && <small class="line">In the virtual host {visible(vhost)}</small>}
      </h2>
      {children}
    </dialog>
  )
}

export interface OpenerProps {
  label: string
  title?: string
  vhost?: string
  danger?: boolean
}

export function Opener(props: OpenerProps & { children: (close: () => void) => ComponentChildren }): VNode {
  const [isOpen, setOpen] = useState(false)
  const pageVhost = useContext(InVhost)
  const close = (): void => setOpen(false)
  return (
    <>
      <button class={props.danger ? "risky" : ""} onClick={() => setOpen(true)}>
        {props.label}
      </button>
      {isOpen && (
        <Dialog title={props.title ?? props.label} vhost={props.vhost ?? pageVhost} close={close}>
          {props.children(close)}
        </Dialog>
      )}
    </>
  )
}

interface ActionProps extends OpenerProps, Parent {
  /** Makes the change, and returns a notice of it. */
  run: (value: Values) => Promise<string>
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
          run={(value) => run(value).then(announce).then(close)}
        >
          {children}
        </Form>
      )}
    </Opener>
  )
}
