import type { VNode } from "preact"
import { forgetLogin, get, setLogin } from "../api"
import { Field, Form, type Values } from "../parts/form"
import type { User } from "../types"

export function LoginPage({ enter }: { enter: (user: User) => void }): VNode {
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
      <Form submit="Log in" run={run}>
        <Field name="user" label="Name" autoComplete="username" required />
        <Field name="password" label="Password" type="password" autoComplete="current-password" />
      </Form>
    </main>
  )
}
