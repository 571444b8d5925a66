import type { VNode } from "preact"
import { useState } from "preact/hooks"
import { call, LONG_JOB, path, request } from "../api"
import { count } from "../format"
import { Opener } from "../parts/dialog"
import { type Change, CheckedForm } from "../parts/dry_run"
import { Choice, Field, Form, type Values } from "../parts/form"
import { Alert, Card, Heading } from "../parts/layout"
import { type Column, Rows } from "../parts/table"
import { useVhostNames } from "../parts/vhost_choice"
import type { ImportDryRun } from "../types"

type Section = ImportDryRun["sections"][number]

const routeOf = (value: Values): string => (value("vhost") ? path`definitions/${value("vhost")}` : "definitions")

const Scope = ({ label }: { label: string }): VNode => (
  <Choice name="vhost" label={label} none="The whole broker" options={useVhostNames()} />
)

async function download(value: Values): Promise<void> {
  const { text } = await request("GET", routeOf(value), undefined, LONG_JOB)
  const link = document.createElement("a")
  link.href = URL.createObjectURL(new Blob([text], { type: "application/json" }))
  link.download = "definitions.json"
  link.click()
  URL.revokeObjectURL(link.href)
}

const labelOf = ({ name }: Section): string => name.replace("_", " ")

const sectionColumns: Column<Section>[] = [
  { title: "Section", cell: labelOf },
  { title: "Entries", number: true, cell: (section) => count(section.count) },
  { title: "Overwriting", number: true, cell: (section) => count(section.replaced) },
]

const Warnings = ({ of }: { of: string[] }): VNode => (
  <div class="warnings">
    {of.map((warning) => (
      <Alert tone="warn">{warning}</Alert>
    ))}
  </div>
)

const detailsOf = (report: ImportDryRun): VNode => (
  <>
    {report.changes_own_password && (
      <Alert tone="warn">It sets your own password, so you may have to log in again.</Alert>
    )}
    <Rows columns={sectionColumns} rows={report.sections} empty="" />
    <Warnings of={report.warnings} />
  </>
)

async function checkImport(route: string, file: Blob): Promise<ImportDryRun> {
  const report = await call<ImportDryRun>("POST", `${route}?dry_run=true`, file, { ...LONG_JOB, onlyReads: true })
  if (report.sections.length === 0)
    throw new Error(`The file has nothing to import. ${report.warnings.slice(0, 3).join("; ")}`)
  if (report.leaves_no_administrator) throw new Error("It would leave no administrator who can log in.")
  return report
}

export function DefinitionsPage(): VNode {
  const [warnings, setWarnings] = useState<string[]>([])
  async function prepare(value: Values): Promise<Change<ImportDryRun>> {
    // What is imported must be what was checked, even if the file changes meanwhile.
    const file = new Blob([await (value.data.get("file") as File).arrayBuffer()])
    async function commit({ sections }: ImportDryRun): Promise<string> {
      const answer = await call<{ warnings: string[] } | null>("POST", routeOf(value), file, LONG_JOB)
      setWarnings(answer?.warnings ?? [])
      const counts = sections.map((section) => `${labelOf(section)}: ${count(section.count)}`)
      return `Imported ${counts.join(", ")}.${answer ? " There were warnings." : ""}`
    }
    return { check: () => checkImport(routeOf(value), file), commit }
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
          <Scope label="Of" />
        </Form>
      </Card>
      <Card title="Import">
        <p>A file is checked first, and then applied whole or not at all.</p>
        <Opener label="Import" title="Import definitions?" danger>
          {(close) => (
            <CheckedForm confirm="Import" prepare={prepare} details={detailsOf} close={close}>
              <p>
                This overwrites users, permissions and policies of the same names. Its policies may delete messages.
              </p>
              <Field name="file" label="File" type="file" required />
              <Scope label="Into" />
            </CheckedForm>
          )}
        </Opener>
        <Warnings of={warnings} />
      </Card>
    </>
  )
}
