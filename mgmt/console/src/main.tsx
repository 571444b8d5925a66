// The frame around the pages, and which page an address means.
import { render, type VNode } from "preact"
import { useEffect, useRef, useState } from "preact/hooks"
import { useRoute } from "./address"
import { get, hasLogin } from "./api"
import { AuditPage } from "./pages/audit"
import { BridgesPage } from "./pages/bridges"
import { ChannelsPage, ConnectionPage, ConnectionsPage } from "./pages/clients"
import { ClusterPage } from "./pages/cluster"
import { DefinitionsPage } from "./pages/definitions"
import { ExchangePage } from "./pages/exchange"
import { ExchangesPage } from "./pages/exchanges"
import { LoginPage } from "./pages/login"
import { OverviewPage } from "./pages/overview"
import { PoliciesPage } from "./pages/policies"
import { QueuePage } from "./pages/queue"
import { QueuesPage } from "./pages/queues"
import { SuperStreamPage, SuperStreamsPage } from "./pages/super_streams"
import { UserPage, UsersPage } from "./pages/users"
import { VhostsPage } from "./pages/vhosts"
import { InVhost } from "./parts/dialog"
import { Heading } from "./parts/layout"
import { Status } from "./parts/status"
import { findSignOn, finishSignOn, logOut, type SignOn } from "./sign_on"
import { CurrentUser, hasTag, useApi, useEvent } from "./state"
import type { Named, User } from "./types"

const THEME = "leveret-theme"
const NOTICE_TIME = 6000

interface Section {
  label: string
  /** Takes the rest of the address. */
  page: (first?: string, second?: string) => VNode
  /** A user needs one of these for it. */
  tags?: string[]
}

/** A list, and a page for each object of a vhost. */
function inVhosts(List: () => VNode, One: (named: Named) => VNode): Section["page"] {
  return (vhost, name) =>
    vhost && name ? (
      <InVhost.Provider value={vhost}>
        <One vhost={vhost} name={name} />
      </InVhost.Provider>
    ) : (
      <List />
    )
}

const sections = new Map<string, Section>([
  ["", { label: "Overview", page: () => <OverviewPage /> }],
  ["cluster", { label: "Cluster", page: () => <ClusterPage />, tags: ["monitoring"] }],
  ["queues", { label: "Queues", page: inVhosts(QueuesPage, QueuePage) }],
  ["super-streams", { label: "Super streams", page: inVhosts(SuperStreamsPage, SuperStreamPage) }],
  ["exchanges", { label: "Exchanges", page: inVhosts(ExchangesPage, ExchangePage) }],
  [
    "connections",
    { label: "Connections", page: (name) => (name ? <ConnectionPage name={name} /> : <ConnectionsPage />) },
  ],
  ["channels", { label: "Channels", page: () => <ChannelsPage /> }],
  ["policies", { label: "Policies", page: () => <PoliciesPage /> }],
  ["bridges", { label: "Bridges", page: () => <BridgesPage />, tags: ["monitoring", "policymaker"] }],
  [
    "users",
    { label: "Users", page: (name) => (name ? <UserPage name={name} /> : <UsersPage />), tags: ["administrator"] },
  ],
  ["vhosts", { label: "Virtual hosts", page: () => <VhostsPage />, tags: ["administrator"] }],
  ["definitions", { label: "Definitions", page: () => <DefinitionsPage />, tags: ["administrator"] }],
  ["audit", { label: "Audit", page: () => <AuditPage />, tags: ["administrator"] }],
])

function applyTheme(): void {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? preferred
}

function switchTheme(): void {
  localStorage.setItem(THEME, document.documentElement.dataset.theme === "dark" ? "light" : "dark")
  applyTheme()
}

function focusSearch(event: KeyboardEvent): void {
  if (event.key !== "/" || (event.target as HTMLElement).closest("input, textarea, select, dialog")) return
  event.preventDefault()
  document.querySelector<HTMLElement>("input[type=search]")?.focus()
}

/** A change may end the login, so on the login page its result stays. */
function Notice({ lasts }: { lasts: boolean }): VNode {
  const [notice, setNotice] = useState<{ text: string }>()
  useEvent("changed", (event: CustomEvent<string>) => setNotice({ text: event.detail }))
  useEffect(() => {
    const timer = lasts ? undefined : setTimeout(() => setNotice(undefined), NOTICE_TIME)
    return () => clearTimeout(timer)
  }, [notice, lasts])
  return (
    <div class="notice" role="status">
      {notice?.text}
    </div>
  )
}

function Frame({ user }: { user: User }): VNode {
  const [[current = "", ...rest], visit] = useRoute()
  const main = useRef<HTMLElement>(null)
  const isAllowed = ({ tags }: Section): boolean => !tags || tags.some((tag) => hasTag(user, tag))
  function page(section?: Section): VNode {
    if (!section) return <Heading title="No such page" />
    if (!isAllowed(section))
      return <Heading title={section.label} about={`This page needs the tag ${section.tags?.join(" or ")}.`} />
    return section.page(...rest)
  }
  useEvent("keydown", focusSearch)
  // As after a page load, the keyboard and screen readers go on from the top of what is new.
  useEffect(() => {
    main.current?.focus({ preventScroll: true })
    scrollTo(0, 0)
  }, [visit])
  return (
    <div class="frame">
      <aside>
        <a class="brand" href="#/">
          <img src="icon.svg" alt="" /> Leveret
        </a>
        <nav>
          {[...sections]
            .filter(([, section]) => isAllowed(section))
            .map(([name, section]) => (
              <a href={`#/${name}`} aria-current={name === current ? "page" : undefined}>
                {section.label}
              </a>
            ))}
        </nav>
        <div class="account">
          <small>{user.name}</small>
          <button onClick={switchTheme}>Theme</button>
          <button onClick={logOut}>Log out</button>
        </div>
      </aside>
      <div class="content">
        <Status />
        <main key={visit} ref={main} tabIndex={-1}>
          {page(sections.get(current))}
        </main>
      </div>
    </div>
  )
}

// The user's tags may change while the console is open.
function Session({ first }: { first: User }): VNode {
  const user = useApi<User>("whoami", 30_000).data ?? first
  return (
    <CurrentUser.Provider value={user}>
      <Frame user={user} />
    </CurrentUser.Provider>
  )
}

function App({ known, refusal, signOn }: { known?: User; refusal: string; signOn: SignOn }): VNode {
  const [user, setUser] = useState(known)
  const [reason, setReason] = useState(refusal)
  useEvent("logout", (event: CustomEvent<string>) => {
    setUser(undefined)
    setReason(event.detail)
  })
  return (
    <>
      {user ? <Session first={user} /> : <LoginPage enter={setUser} reason={reason} signOn={signOn} />}
      <Notice lasts={!user && Boolean(reason)} />
    </>
  )
}

async function start(): Promise<void> {
  applyTheme()
  const signOn = findSignOn().catch(() => ({}))
  let known: User | undefined
  let refusal = ""
  try {
    await finishSignOn()
    if (hasLogin()) known = await get<User>("whoami")
  } catch (error) {
    // The form for passwords needs no explanation.
    if ("oauth_resource_servers" in (await signOn)) refusal = (error as Error).message
  }
  render(<App known={known} refusal={refusal} signOn={await signOn} />, document.body)
}

start()
