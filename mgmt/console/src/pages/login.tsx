import type { VNode } from "preact"
import { forgetLogin, get, setLogin } from "../api"
import { Field, Form, type Values } from "../parts/form"
import { Alert } from "../parts/layout"
import type { User } from "../types"

export function LoginPage({ enter, reason }: { enter: (user: User) => void; reason: string }): VNode {
  async function run(value: Values): Promise<void> {
    setLogin(value("user"), value("password"))
    try {
      enter(await get<User>("whoami"))
    } catch (error) {
      forgetLogin()
      throw error
    }
  }
  return (
    <main class="login card">
      <h1>
        <img src="icon.svg" alt="" /> Leveret
      </h1>
      {reason && <Alert tone="warn">{reason}</Alert>}
      <Form submit="Log in" run={run}>
        <Field name="user" label="Name" autoComplete="username" required />
        <Field name="password" label="Password" type="password" autoComplete="current-password" />
      </Form>
    </main>
  )
}
