// Policies. None is saved or deleted before its dry run has been shown.
import type { VNode } from "preact"
import { call, IF_NEW, LONG_JOB, type Options, path } from "../api"
import { showTable, visible } from "../format"
import { Opener } from "../parts/dialog"
import { type Change, CheckedForm } from "../parts/dry_run"
import { Choice, Field, NameField, type Values } from "../parts/form"
import { Heading, Name } from "../parts/layout"
import { readSettings, SettingsField } from "../parts/settings_field"
import { type Column, List } from "../parts/table"
import { useVhostFilter, VhostChoice } from "../parts/vhost_choice"
import { useApi, useMay } from "../state"
import type { DryRun, Named, Overview, Policy } from "../types"

type Kind = "policies" | "operator-policies"

const SCOPES = ["queues", "classic_queues", "quorum_queues", "streams", "exchanges", "all"]

/** Without a body, it deletes the policy. */
function changeOf(kind: Kind, { vhost, name }: Named, body?: object, options?: Options): Change<DryRun> {
  const [method, done] = body ? ["PUT", "Saved"] : ["DELETE", "Deleted"]
  const route = kind + path`/${vhost}/${name}`
  return {
    check: () => call(method, `${route}?dry_run=true`, body, { ...options, ...LONG_JOB, onlyReads: true }),
    commit: () => call(method, route, body, options).then(() => `${done} ${visible(name)}.`),
  }
}

function Editor({ kind, given, close }: { kind: Kind; given?: Policy; close: () => void }): VNode {
  const use = { name: "definition", user: kind }
  async function prepare(value: Values): Promise<Change<DryRun>> {
    const body = {
      pattern: value("pattern"),
      "apply-to": value("scope"),
      priority: BigInt(value("priority")),
      definition: await readSettings(value, use),
    }
    return changeOf(kind, given ?? { vhost: value("vhost"), name: value("name") }, body, given ? {} : IF_NEW)
  }
  return (
    <CheckedForm confirm="Save" prepare={prepare} close={close}>
      <div class="pairs">
        {!given && <NameField />}
        {!given && <VhostChoice />}
        <Choice name="scope" label="Applies to" options={SCOPES} value={given?.["apply-to"]} />
        <Field name="priority" label="Priority" type="number" value={given?.priority ?? 0} required />
      </div>
      <Field name="pattern" label="Pattern" value={given?.pattern} hint="A regular expression for their names." />
      <SettingsField {...use} label="Definition" value={given?.definition} />
    </CheckedForm>
  )
}

function Edit({ label, kind, given }: { label: string; kind: Kind; given?: Policy }): VNode {
  return (
    <Opener label={label} title={given && `Edit ${given.name}`} vhost={given?.vhost}>
      {(close) => <Editor kind={kind} given={given} close={close} />}
    </Opener>
  )
}

function Delete({ kind, policy }: { kind: Kind; policy: Policy }): VNode {
  return (
    <Opener label="Delete" title={`Delete ${policy.name}?`} vhost={policy.vhost} danger>
      {(close) => (
        <CheckedForm confirm="Delete" prepare={() => changeOf(kind, policy)} close={close} checksAtOnce>
          <p>Its queues fall back on their arguments and the next policy that matches, whose limits act at once.</p>
        </CheckedForm>
      )}
    </Opener>
  )
}

const columnsOf = (kind: Kind, mayChange: boolean): Column<Policy>[] => [
  { title: "Name", sort: "name", cell: (policy) => <Name of={policy.name} /> },
  { title: "Virtual host", sort: "vhost", minor: true, cell: (policy) => visible(policy.vhost) },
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
  const { suffix, filter } = useVhostFilter()
  const overview = useApi<Overview>("overview?columns=is_op_policy_updating_enabled", Infinity).data
  const isPolicymaker = useMay("policymaker")
  const isOperator = useMay() && Boolean(overview?.is_op_policy_updating_enabled)
  return (
    <>
      <Heading title="Policies" about="Of those that match a queue, the one with the highest priority applies.">
        {filter}
        {isPolicymaker && <Edit label="Add policy" kind="policies" />}
        {isOperator && <Edit label="Add operator policy" kind="operator-policies" />}
      </Heading>
      <List route={`policies${suffix}`} noun="policies" columns={columnsOf("policies", isPolicymaker)} />
      <List
        route={`operator-policies${suffix}`}
        title="Operator policies"
        noun="operator policies"
        prefix="operator-"
        columns={columnsOf("operator-policies", isOperator)}
      />
    </>
  )
}
