// Tables. A long list is searched, sorted and cut into pages by the broker, so its length does not matter here.
import type { ComponentChildren, VNode } from "preact"
import { useEffect, useState } from "preact/hooks"
import { useParameter } from "../address"
import { ApiError, get } from "../api"
import { count } from "../format"
import { usePoll } from "../state"
import type { Page } from "../types"
import { Await, Empty } from "./layout"

const PAGE_SIZE = 50
const TYPING_PAUSE = 200
const IDENTITY = [
  "vhost",
  "name",
  "user",
  "source",
  "destination_type",
  "destination",
  "properties_key",
  "id",
  "group_base64",
]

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

interface RowsProps<T> {
  columns: Column<T>[]
  rows: T[]
  empty: string
  /** The members above do not tell these rows apart. */
  byPosition?: boolean
}

export function Rows<T extends object>(props: RowsProps<T> & Sorting): VNode {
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
            <tr key={props.byPosition ? index : keyOf(row, index)}>{cells(row)}</tr>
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

interface PagerProps {
  page: number
  pageCount: number
  total: number
  setPage: (page: number) => void
}

function Pager({ page, pageCount, total, setPage }: PagerProps): VNode {
  const turn = (label: string, to: number): VNode | false =>
    pageCount > 1 && (
      <button type="button" disabled={to < 1 || to > pageCount} onClick={() => setPage(to)}>
        {label}
      </button>
    )
  return (
    <div class="buttons pager">
      <span>
        {count(total)} found{pageCount > 1 && `, page ${page} of ${count(pageCount)}`}
      </span>
      {turn("Previous", page - 1)}
      {turn("Next", page + 1)}
    </div>
  )
}

/** Cuts rows that came all at once into pages. Returns those to show, and a pager if there are more. */
export function usePages<T>(rows: T[], pageSize = PAGE_SIZE): [T[], VNode | false] {
  const [wanted, setPage] = useState(1)
  const pageCount = Math.ceil(rows.length / pageSize)
  const page = Math.max(Math.min(wanted, pageCount), 1)
  return [
    rows.slice((page - 1) * pageSize, page * pageSize),
    pageCount > 1 && <Pager {...{ page, pageCount, setPage }} total={rows.length} />,
  ]
}

export function PagedRows<T extends object>(props: RowsProps<T> & { pageSize?: number }): VNode {
  const [rows, pager] = usePages(props.rows, props.pageSize)
  return (
    <>
      <Rows {...props} rows={rows} />
      {pager}
    </>
  )
}

function Search(props: { noun: string; text: string; setText: (text: string) => void }): VNode {
  return (
    <input
      type="search"
      aria-label={`Search ${props.noun}`}
      placeholder={`Search ${props.noun}  ( / )`}
      value={props.text}
      onInput={(event) => props.setText(event.currentTarget.value)}
    />
  )
}

interface ListProps<T> {
  route: string
  noun: string
  columns: Column<T>[]
  /** Further parameters of the listing, such as `where` and `search_in`. */
  query?: Record<string, string>
  /** It keeps the search and the order apart, in the address, from those of another list on the page. */
  prefix?: string
  title?: string
  empty?: string
  byPosition?: boolean
}

export function List<T extends object>(props: ListProps<T>): VNode {
  const { noun, prefix = "" } = props
  const [typed, setTyped] = useParameter(`${prefix}search`)
  const [sort, setSort] = useParameter(`${prefix}sort`)
  const name = useSettled(typed)
  // Another search or order starts at its first page, without first asking for the present one.
  const listing = JSON.stringify([name, sort, props.route])
  const [place, setPlace] = useState({ listing, page: 1 })
  if (place.listing !== listing) setPlace({ listing, page: 1 })
  const page = place.listing === listing ? place.page : 1
  const setPage = (to: number): void => setPlace({ listing, page: to })
  const order = sort ? { by: sort.replace(/^-/, ""), reverse: sort.startsWith("-") } : undefined
  const setOrder = ({ by, reverse }: Order): void => setSort(reverse ? `-${by}` : by)
  const sorting: Record<string, string> = order ? { sort: order.by, sort_reverse: String(order.reverse) } : {}
  const query = new URLSearchParams({ page: `${page}`, page_size: `${PAGE_SIZE}`, name, ...props.query, ...sorting })
  const route = `${props.route}?${query}`
  const loaded = usePoll(route, () =>
    get<Page<T>>(route).catch((error: ApiError) => {
      // The list has shrunk from under the page.
      if (error.status === 400) setPage(1)
      throw error
    }),
  )
  const { data } = loaded
  const empty = name ? `No ${noun} match.` : (props.empty ?? `There are no ${noun}.`)
  return (
    <section class="card" aria-label={props.title ?? noun}>
      {props.title && <h2>{props.title}</h2>}
      <header hidden={data?.filtered_count === 0 && !typed && !name}>
        <Search noun={noun} text={typed} setText={setTyped} />
        {data && <Pager page={page} pageCount={data.page_count} total={data.filtered_count} setPage={setPage} />}
      </header>
      <Await of={loaded}>{({ items }) => <Rows {...props} rows={items} {...{ empty, order, setOrder }} />}</Await>
    </section>
  )
}
