// What every page shows above itself: that the broker does not answer, its alarms, and what keeps it from serving.
import type { VNode } from "preact"
import { ApiError, get } from "../api"
import { clock, counted } from "../format"
import { useApi, useMay, usePoll } from "../state"
import type { Damage } from "../types"
import { Alert } from "./layout"

interface Health {
  reason?: string
  alarms?: { node: string; resource: "memory" | "disk" }[]
}

// A check that fails answers with 503.
const check = (name: string): Promise<Health> =>
  get<Health>(`health/checks/${name}`).catch((error: ApiError) =>
    error.body.status === "failed" ? error.body : Promise.reject(error),
  )

async function findTroubles(): Promise<string[]> {
  const [{ alarms = [] }, { reason }] = await Promise.all([check("alarms"), check("ready-to-serve-clients")])
  const lacking = { memory: "memory", disk: "disk space" }
  return [
    ...alarms.map(
      (alarm) => `${alarm.node} is low on ${lacking[alarm.resource]}. Publishers are blocked until that passes.`,
    ),
    ...(reason ? [`${reason.replace("The node", "The node that serves this page")}.`] : []),
  ]
}

function DamageAlert(): VNode | null {
  const reports = useApi<Damage[]>("damage", 30_000).data
  if (!reports?.length) return null
  return (
    <Alert>
      Stored data was damaged. See <a href="#/cluster">{counted(reports.length, "damage report")}</a>.
    </Alert>
  )
}

export function Status(): VNode {
  const { data: troubles = [], at, error } = usePoll("status", findTroubles)
  return (
    <div class={error ? "status unreachable" : "status"}>
      {error && (
        <Alert>
          {error.message} {at && `What this page shows is from ${clock(at)}, or before.`}
        </Alert>
      )}
      {troubles.map((trouble) => (
        <Alert>{trouble}</Alert>
      ))}
      {useMay("monitoring") && <DamageAlert />}
    </div>
  )
}
