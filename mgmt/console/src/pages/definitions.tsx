import type { VNode } from "preact"
import { useState } from "preact/hooks"
import { call, path, request } from "../api"
import { Action, Choice, Field, Form, useVhostNames, type Values } from "../parts/form"
import { Alert, Card, Heading } from "../parts/layout"

const ALL = "(the whole broker)"

const routeOf = (value: Values): string =>
  value("vhost") === ALL ? "definitions" : path`definitions/${value("vhost")}`

async function download(value: Values): Promise<void> {
  const link = document.createElement("a")
  link.href = URL.createObjectURL(await (await request("GET", routeOf(value))).blob())
  link.download = "definitions.json"
  link.click()
  URL.revokeObjectURL(link.href)
}

export function DefinitionsPage(): VNode {
  const scopes = [ALL, ...useVhostNames()]
  const [warnings, setWarnings] = useState<string[]>([])
  async function upload(value: Values, form: HTMLFormElement): Promise<string> {
    const answer = await call<{ warnings: string[] } | null>(
      "POST",
      routeOf(value),
      new FormData(form).get("file") as File,
    )
    setWarnings(answer?.warnings ?? [])
    return "Imported the definitions."
  }
  return (
    <>
      <Heading
        title="Definitions"
        about="Users, virtual hosts, queues, exchanges, bindings and policies, in RabbitMQ's format"
      />
      <Card title="Export">
        <p>The file has no messages. That of the whole broker has the users' password hashes, so keep it safe.</p>
        <Form inline submit="Download" run={download}>
          <Choice name="vhost" label="Of" options={scopes} />
        </Form>
      </Card>
      <Card title="Import">
        <p>A file is checked first, and then applied whole or not at all.</p>
        <Action label="Import" title="Import definitions?" danger run={upload}>
          <p>This replaces users, permissions and policies of the same names. It deletes nothing.</p>
          <Field name="file" label="File" type="file" required />
          <Choice name="vhost" label="Into" options={scopes} />
        </Action>
        {warnings.map((warning) => (
          <Alert tone="warn">{warning}</Alert>
        ))}
      </Card>
    </>
  )
}
