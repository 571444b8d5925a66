import type { VNode } from "preact"
import { forgetLogin, get, setLogin } from "../api"
import { Field, Form, type Values } from "../parts/form"
import { Alert } from "../parts/layout"
import { beginSignOn, type SignOn } from "../sign_on"
import type { User } from "../types"

interface LoginProps {
  enter: (user: User) => void
  reason: string
  signOn: SignOn
}

export function LoginPage({ enter, reason, signOn }: LoginProps): VNode {
  const resources = Object.values(signOn.oauth_resource_servers ?? {})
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
      {resources.map((resource) => (
        <Form
          submit={resources.length > 1 || resource.label ? `Sign in to ${resource.label ?? resource.id}` : "Sign in"}
          run={() => beginSignOn(resource)}
        />
      ))}
      {!signOn.oauth_disable_basic_auth && (
        <Form submit="Log in" run={run}>
          <Field name="user" label="Name" autoComplete="username" required />
          <Field name="password" label="Password" type="password" autoComplete="current-password" />
        </Form>
      )}
    </main>
  )
}
