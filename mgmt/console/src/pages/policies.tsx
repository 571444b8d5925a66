// Policies. None is saved before its dry run has been shown.
import type { VNode } from "preact"
import { useState } from "preact/hooks"
import { call, path } from "../api"
import { bytes, count, counted, parseTable, showTable } from "../format"
import { Action, Choice, Field, Form, Opener, TableField, type Values, VhostChoice } from "../parts/form"
import { Alert, Heading } from "../parts/layout"
import { type Column, List, Rows } from "../parts/table"
import { announce, useMay } from "../state"
import type { DryRun, Effect, Policy } from "../types"

type Kind = "policies" | "operator-policies"

const SCOPES = ["queues", "classic_queues", "quorum_queues", "streams", "exchanges", "all"]
const SHOWN_MAX = 20

function remarksOn(effect: Effect): string {
  return [
    effect.error && `Unknown: ${effect.error}`,
    ...(effect.groups ?? []).map((group) => `${group.name} would lose ${counted(group.unread, "unread message")}`),
    effect.messages && effect.dead_letters && "they are dead-lettered",
    effect.expires && "more may expire",
    effect.compacts && "it is compacted",
  ]
    .filter(Boolean)
    .join("; ")
}

const effectColumns: Column<Effect>[] = [
  {
    title: "Applies to",
    cell: (effect) => (
      <>
        {effect.name}
        <small class="line bad">{remarksOn(effect)}</small>
      </>
    ),
  },
  { title: "Would delete", number: true, cell: (effect) => count(effect.messages) },
]

function Report({ messages, bytes: size, streams, queues }: DryRun): VNode {
  const effects = [...streams, ...queues].sort((a, b) => (b.messages ?? Infinity) - (a.messages ?? Infinity))
  const loss = messages ? `delete ${counted(messages, "message")}, of ${bytes(size)}, at once` : "delete nothing now"
  return (
    <section aria-label="Dry run" class="report">
      <Alert tone={messages ? "bad" : "good"}>
        It would apply to {counted(effects.length, "queue")}, and {loss}.
      </Alert>
      {effects.length > 0 && <Rows columns={effectColumns} rows={effects.slice(0, SHOWN_MAX)} empty="" />}
    </section>
  )
}

function Editor({ kind, given, close }: { kind: Kind; given?: Policy; close: () => void }): VNode {
  const [tried, setTried] = useState<{ request: string; report: DryRun }>()
  async function run(value: Values): Promise<void> {
    const route = kind + path`/${given?.vhost ?? value("vhost")}/${value("name")}`
    const body = {
      pattern: value("pattern"),
      "apply-to": value("scope"),
      priority: Number(value("priority")),
      definition: parseTable(value("definition")),
    }
    const request = JSON.stringify([route, body])
    if (request !== tried?.request)
      return setTried({ request, report: await call("PUT", `${route}?dry_run=true`, body) })
    await call("PUT", route, body)
    announce(`Saved ${value("name")}.`)
    close()
  }
  return (
    <Form
      submit={tried ? "Save" : "Check"}
      danger={Boolean(tried?.report.messages)}
      run={run}
      cancel={close}
      onInput={() => setTried(undefined)}
    >
      <div class="pairs">
        <Field name="name" label="Name" value={given?.name} readOnly={Boolean(given)} required />
        {given ? <Field name="in" label="Virtual host" value={given.vhost} readOnly /> : <VhostChoice />}
        <Choice name="scope" label="Applies to" options={SCOPES} value={given?.["apply-to"]} />
        <Field name="priority" label="Priority" type="number" value={given?.priority ?? 0} />
      </div>
      <Field name="pattern" label="Pattern" value={given?.pattern} hint="A regular expression for their names." />
      <TableField
        name="definition"
        label="Definition"
        example="max-age = 7D"
        required
        value={given && showTable(given.definition, "\n")}
      />
      {tried && <Report {...tried.report} />}
    </Form>
  )
}

function Edit({ label, kind, given }: { label: string; kind: Kind; given?: Policy }): VNode {
  return (
    <Opener label={label} title={given && `Edit ${given.name}`}>
      {(close) => <Editor kind={kind} given={given} close={close} />}
    </Opener>
  )
}

function Delete({ kind, policy }: { kind: Kind; policy: Policy }): VNode {
  const run = (): Promise<string> =>
    call("DELETE", kind + path`/${policy.vhost}/${policy.name}`).then(() => `Deleted ${policy.name}.`)
  return (
    <Action label="Delete" title={`Delete ${policy.name}?`} danger run={run}>
      <p>Its queues fall back on the next policy that matches, whose limits then act at once.</p>
    </Action>
  )
}

const columnsOf = (kind: Kind, mayChange: boolean): Column<Policy>[] => [
  { title: "Name", sort: "name", cell: (policy) => policy.name },
  { title: "Virtual host", sort: "vhost", minor: true, cell: (policy) => policy.vhost },
  {
    title: "Pattern",
    cell: (policy) => (
      <>
        <code>{policy.pattern}</code>
        <small class="line">{policy["apply-to"]}</small>
      </>
    ),
  },
  {
    title: "Definition",
    minor: true,
    cell: (policy) => <code class="lines">{showTable(policy.definition, "\n")}</code>,
  },
  { title: "Priority", sort: "priority", number: true, minor: true, cell: (policy) => policy.priority },
  {
    title: "",
    number: true,
    cell: (policy) =>
      mayChange && (
        <>
          <Edit label="Edit" kind={kind} given={policy} /> <Delete kind={kind} policy={policy} />
        </>
      ),
  },
]

export function PoliciesPage(): VNode {
  const isPolicymaker = useMay("policymaker")
  const isAdministrator = useMay()
  return (
    <>
      <Heading title="Policies" about="Of those that match a queue, the one with the highest priority applies.">
        {isPolicymaker && <Edit label="Add policy" kind="policies" />}
        {isAdministrator && <Edit label="Add operator policy" kind="operator-policies" />}
      </Heading>
      <List route="policies" noun="policies" columns={columnsOf("policies", isPolicymaker)} />
      <h2>Operator policies</h2>
      <List
        route="operator-policies"
        noun="operator policies"
        columns={columnsOf("operator-policies", isAdministrator)}
      />
    </>
  )
}
