// The frame around the pages, and which page an address means.
import { render, type VNode } from "preact"
import { useEffect, useRef, useState } from "preact/hooks"
import { forgetLogin, get, hasLogin } from "./api"
import { ChannelsPage, ConnectionPage, ConnectionsPage } from "./pages/clients"
import { DefinitionsPage } from "./pages/definitions"
import { ExchangePage } from "./pages/exchange"
import { ExchangesPage } from "./pages/exchanges"
import { LoginPage } from "./pages/login"
import { OverviewPage } from "./pages/overview"
import { PoliciesPage } from "./pages/policies"
import { QueuePage } from "./pages/queue"
import { QueuesPage } from "./pages/queues"
import { UserPage, UsersPage } from "./pages/users"
import { VhostsPage } from "./pages/vhosts"
import { Heading } from "./parts/layout"
import { CurrentUser, useEvent, useMay, useRoute } from "./state"
import type { User } from "./types"

const THEME = "leveret-theme"
const NOTICE_TIME = 6000

interface Section {
  label: string
  /** Takes the rest of the address. */
  page: (first?: string, second?: string) => VNode
  forAdministrators?: boolean
}

const sections = new Map<string, Section>([
  ["", { label: "Overview", page: () => <OverviewPage /> }],
  [
    "queues",
    {
      label: "Queues",
      page: (vhost, name) => (vhost && name ? <QueuePage vhost={vhost} name={name} /> : <QueuesPage vhost={vhost} />),
    },
  ],
  [
    "exchanges",
    {
      label: "Exchanges",
      page: (vhost, name) =>
        vhost && name ? <ExchangePage vhost={vhost} name={name} /> : <ExchangesPage vhost={vhost} />,
    },
  ],
  [
    "connections",
    { label: "Connections", page: (name) => (name ? <ConnectionPage name={name} /> : <ConnectionsPage />) },
  ],
  ["channels", { label: "Channels", page: () => <ChannelsPage /> }],
  ["policies", { label: "Policies", page: () => <PoliciesPage /> }],
  [
    "users",
    { label: "Users", page: (name) => (name ? <UserPage name={name} /> : <UsersPage />), forAdministrators: true },
  ],
  ["vhosts", { label: "Virtual hosts", page: () => <VhostsPage />, forAdministrators: true }],
  ["definitions", { label: "Definitions", page: () => <DefinitionsPage />, forAdministrators: true }],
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

function Notice(): VNode {
  const [notice, setNotice] = useState<{ text: string }>()
  useEvent("changed", (event: CustomEvent<string>) => setNotice({ text: event.detail }))
  useEffect(() => {
    const timer = setTimeout(() => setNotice(undefined), NOTICE_TIME)
    return () => clearTimeout(timer)
  }, [notice])
  return (
    <div class="notice" role="status">
      {notice?.text}
    </div>
  )
}

function Frame({ user }: { user: User }): VNode {
  const [current = "", ...rest] = useRoute()
  const address = JSON.stringify([current, rest])
  const main = useRef<HTMLElement>(null)
  const isAdministrator = useMay()
  useEvent("keydown", focusSearch)
  // As after a page load, the keyboard and screen readers go on from the top of what is new.
  useEffect(() => {
    main.current?.focus({ preventScroll: true })
    scrollTo(0, 0)
  }, [address])
  return (
    <div class="frame">
      <aside>
        <a class="brand" href="#/">
          <img src="icon.svg" alt="" /> Leveret
        </a>
        <nav>
          {[...sections]
            .filter(([, section]) => isAdministrator || !section.forAdministrators)
            .map(([name, section]) => (
              <a href={`#/${name}`} aria-current={name === current ? "page" : undefined}>
                {section.label}
              </a>
            ))}
        </nav>
        <div class="account">
          <small>{user.name}</small>
          <button onClick={switchTheme}>Theme</button>
          <button onClick={forgetLogin}>Log out</button>
        </div>
      </aside>
      <main key={address} ref={main} tabIndex={-1}>
        {sections.get(current)?.page(...rest) ?? <Heading title="No such page" />}
      </main>
      <Notice />
    </div>
  )
}

function App({ known }: { known?: User }): VNode {
  const [user, setUser] = useState(known)
  useEvent("logout", () => setUser(undefined))
  return user ? (
    <CurrentUser.Provider value={user}>
      <Frame user={user} />
    </CurrentUser.Provider>
  ) : (
    <LoginPage enter={setUser} />
  )
}

async function start(): Promise<void> {
  applyTheme()
  const known = hasLogin() ? await get<User>("whoami").catch(() => undefined) : undefined
  render(<App known={known} />, document.body)
}

start()
