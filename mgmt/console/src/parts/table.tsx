// Tables. A long list is searched, sorted and cut into pages by the broker, so its length does not matter here.
import type { ComponentChildren, VNode } from "preact"
import { useEffect, useState } from "preact/hooks"
import { ApiError, get } from "../api"
import { count } from "../format"
import { usePoll } from "../state"
import type { Page } from "../types"
import { Await, Empty } from "./layout"

const PAGE_SIZE = 50
const TYPING_PAUSE = 200
const IDENTITY = ["vhost", "name", "user", "source", "destination_type", "destination", "properties_key"]

export interface Column<T> {
  title: string
  cell: (row: T) => ComponentChildren
  /** The path of the member to sort by. */
  sort?: string
  number?: boolean
  /** It is left out on a narrow screen. */
  minor?: boolean
}

interface Order {
  by: string
  reverse: boolean
}

interface Sorting {
  order?: Order
  setOrder?: (order: Order) => void
}

const classOf = <T,>(column: Column<T>): string => `${column.number ? "number" : ""} ${column.minor ? "minor" : ""}`

function Title<T>({ column, order, setOrder }: { column: Column<T> } & Sorting): VNode {
  const by = column.sort
  if (!by || !setOrder)
    return (
      <th scope="col" class={classOf(column)}>
        {column.title}
      </th>
    )
  const current = order?.by === by ? order : undefined
  const next = { by, reverse: current ? !current.reverse : Boolean(column.number) }
  return (
    <th scope="col" class={classOf(column)} aria-sort={current && (current.reverse ? "descending" : "ascending")}>
      <button onClick={() => setOrder(next)}>{column.title}</button>
    </th>
  )
}

// Rows keep their elements when the order changes, so that an open dialog stays with its row.
function keyOf(row: object, index: number): string | number {
  const parts = IDENTITY.map((member) => (row as Record<string, unknown>)[member])
  return parts.some(Boolean) ? JSON.stringify(parts) : index
}

export function Rows<T extends object>(props: { columns: Column<T>[]; rows: T[]; empty: string } & Sorting): VNode {
  const { columns, rows } = props
  if (rows.length === 0) return <Empty>{props.empty}</Empty>
  const cells = (row: T): VNode[] => columns.map((column) => <td class={classOf(column)}>{column.cell(row)}</td>)
  return (
    <div class="scroll">
      <table>
        <thead>
          <tr>
            {columns.map((column) => (
              <Title {...props} column={column} />
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={keyOf(row, index)}>{cells(row)}</tr>
          ))}
        </tbody>
      </table>
    </div>
  )
}

function useSettled(text: string): string {
  const [settled, setSettled] = useState(text)
  useEffect(() => {
    const timer = setTimeout(() => setSettled(text), TYPING_PAUSE)
    return () => clearTimeout(timer)
  }, [text])
  return settled
}

function Pager({ page, of, setPage }: { page: number; of: Page<unknown>; setPage: (page: number) => void }): VNode {
  return (
    <div class="buttons pager">
      <span>
        {count(of.filtered_count)} found{of.page_count > 1 && `, page ${page} of ${count(of.page_count)}`}
      </span>
      {of.page_count > 1 && (
        <button disabled={page <= 1} onClick={() => setPage(page - 1)}>
          Previous
        </button>
      )}
      {of.page_count > 1 && (
        <button disabled={page >= of.page_count} onClick={() => setPage(page + 1)}>
          Next
        </button>
      )}
    </div>
  )
}

export function List<T extends object>(props: { route: string; noun: string; columns: Column<T>[] }): VNode {
  const [typed, setTyped] = useState("")
  const [order, setOrder] = useState<Order>()
  const [page, setPage] = useState(1)
  const name = useSettled(typed)
  useEffect(() => setPage(1), [name, order, props.route])
  const sorting: Record<string, string> = order ? { sort: order.by, sort_reverse: String(order.reverse) } : {}
  const query = new URLSearchParams({ page: String(page), page_size: String(PAGE_SIZE), name, ...sorting })
  const route = `${props.route}?${query}`
  const loaded = usePoll(route, () =>
    get<Page<T>>(route).catch((error: ApiError) => {
      // The list has shrunk from under the page.
      if (error.status === 400) setPage(1)
      throw error
    }),
  )
  const empty = name ? `No ${props.noun} match.` : `There are no ${props.noun}.`
  return (
    <section class="card" aria-label={props.noun}>
      <header>
        <input
          type="search"
          aria-label={`Search ${props.noun}`}
          placeholder={`Search ${props.noun}  ( / )`}
          value={typed}
          onInput={(event) => setTyped(event.currentTarget.value)}
        />
        {loaded.data && <Pager page={page} of={loaded.data} setPage={setPage} />}
      </header>
      <Await of={loaded}>
        {({ items }) => <Rows columns={props.columns} rows={items} empty={empty} order={order} setOrder={setOrder} />}
      </Await>
    </section>
  )
}
