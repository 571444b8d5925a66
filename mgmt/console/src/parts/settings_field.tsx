// The field for a queue's arguments or a policy's definition. The broker says which names there are.
import type { VNode } from "preact"
import { get } from "../api"
import type { Known } from "../entries"
import { usePoll } from "../state"
import type { Overview, Table } from "../types"
import type { Values } from "./form"
import { readTable, TableField } from "./table_field"

interface Use {
  name: string
  /** A queue type, "policies" or "operator-policies". */
  user: string
  /** What comes before each key. */
  prefix?: string
}

async function loadKnown({ user, prefix = "" }: Use): Promise<Known[]> {
  const { queue_settings: settings } = await get<Overview>("overview?columns=queue_settings")
  return settings
    .filter((setting) => setting.used_by.includes(user))
    .map((setting) => ({ ...setting, name: prefix + setting.key }))
}

export const readSettings = async (value: Values, use: Use): Promise<Table> =>
  readTable(value, use.name, await loadKnown(use))

export function SettingsField(props: Use & { label: string; value?: Table }): VNode {
  return <TableField {...props} known={usePoll(props.user, () => loadKnown(props), Infinity).data} />
}
