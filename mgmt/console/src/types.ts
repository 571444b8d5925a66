// The members of the API's answers that the console reads; see docs/reference/openapi.yaml.
import type { Known } from "./entries"

export type Table = Record<string, unknown>

export interface Details {
  rate: number
  samples?: { sample: number; timestamp: number; before_start?: boolean }[]
}

type Figure = "publish" | "publish_in" | "publish_out" | "deliver_get" | "ack" | "redeliver" | "drop_unroutable"
export type Measure = Figure | "messages_ready" | "messages_unacknowledged" | "recv_oct" | "send_oct"
export type Stats = { [name in `${Measure}_details`]?: Details }

export interface Named {
  name: string
  vhost: string
}

export interface Page<T> {
  items: T[]
  filtered_count: number
  page_count: number
}

export interface Lengths extends Stats {
  /** A queue is unavailable, so the counts are the last known ones, or absent. */
  stale?: boolean
  messages?: number
  messages_ready?: number
  messages_unacknowledged?: number
}

export interface Overview {
  cluster_name: string
  product_version: string
  is_op_policy_updating_enabled: boolean
  queue_settings: (Omit<Known, "name"> & { key: string; used_by: string[] })[]
  message_stats: Stats
  queue_totals: Lengths
  object_totals: Record<"queues" | "exchanges" | "connections" | "channels" | "consumers", number>
}

export interface ClusterNode {
  name: string
  running: boolean
  being_drained?: boolean
  uptime?: number
  mem_used?: number
  mem_limit?: number
  mem_alarm?: boolean
  disk_free?: number
  disk_free_alarm?: boolean
  fd_used?: number
  fd_total?: number
}

export interface Consumer {
  consumer_tag: string
  channel_details: { name: string; connection_name: string; user: string }
  queue: Named
  prefetch_count: number
  ack_required: boolean
  activity_status: string
}

export interface Queue extends Named, Lengths {
  type: "classic" | "quorum" | "stream"
  state: string
  node: string
  durable: boolean
  exclusive: boolean
  members?: string[]
  online?: string[]
  /** A member is down, or one more failure would make it unavailable. */
  degraded?: boolean
  replica_lag?: number
  policy: string | null
  consumers?: number
  consumer_details?: Consumer[]
  message_stats: Stats
  messages_delayed?: number
  messages_blocked?: number
  messages_parked?: number
  messages_backlog?: number
  messages_failed: number
  messages_failed_recently: number
  messages_redelivered_recently: number
  failure_score: number
  paused_groups?: number
  limit_percent: number
}

export interface Stream extends Queue {
  first_offset: number
  next_offset: number
  oldest_message_age_seconds: number
  message_bytes_retained: number
  segment_size?: number
  tiered: boolean
  local_bytes: number
  local_first_offset: number
  remote_bytes: number
  remote_next_offset: number
  remote_inherited_epochs: number
  upload_lag: number
  upload_lag_seconds: number
}

export interface Member {
  node: string
  state: string
  membership: string
  last_index: number
}

export interface Group {
  name: string
  offset: number | null
  lag: number
  lag_seconds: number
  skipped: number
  members: number
  limit_percent: number
}

export interface NativeConsumer {
  connection_details: { name: string }
  queue: Named
  activity_status: string
  offset: number
  offset_lag: number
}

export interface Setting {
  key: string
  value: unknown
  source: "argument" | "policy" | "operator_policy" | "policy_at_declaration" | "default"
  policy?: string
  overrules: Omit<Setting, "key" | "overrules">[]
}

export interface Message {
  id?: string
  exchange: string
  routing_key: string
  redelivered: boolean
  /** It is live again, although it keeps the headers of its death. */
  redriven?: boolean
  payload: string
  payload_bytes: number
  payload_encoding: string
  properties: { headers?: Table } & Table
}

export interface Exchange extends Named {
  type: string
  durable: boolean
  internal: boolean
  policy?: string
  stale?: boolean
  arguments: Table
  message_stats?: Stats
  messages_delayed?: number
}

export interface Binding {
  vhost: string
  source: string
  destination: string
  destination_type: "queue" | "exchange"
  routing_key: string
  arguments: Table
  properties_key: string
}

export interface Step extends Omit<Binding, "vhost" | "properties_key"> {
  alternate: boolean
}

export interface Route {
  queues: string[]
  steps: Step[]
  step_count: number
  delay: number
}

// The first two members are MQTT's, and the others STOMP's.
export interface Subscription {
  topic_filter?: string
  qos?: number
  id?: string
  destination?: string
  ack?: string
}

export interface Connection extends Named, Stats {
  container_id?: string
  client_id?: string
  session_expiry_interval?: number
  subscriptions?: Subscription[]
  user: string
  node: string
  protocol: string
  state: string
  ssl: boolean
  channels?: number
  connected_at: number
  timeout: number
  client_properties: Table
}

export interface Link {
  link_name: string
  source_address?: string
  target_address?: string | null
  queue_name?: string
  snd_settle_mode?: string
  send_settled?: boolean
  filter?: { name: string; value: unknown }[]
  delivery_count: number
  credit: number
  unconfirmed_messages?: number
}

export interface Session {
  channel_number: number
  incoming_window: number
  remote_incoming_window: number
  outgoing_unsettled_deliveries: number
  incoming_links: Link[]
  outgoing_links: Link[]
}

export interface Channel extends Named {
  user_provided_name?: string
  user: string
  state: string
  confirm: boolean
  transactional: boolean
  consumer_count: number
  prefetch_count: number
  messages_unacknowledged: number
  messages_unconfirmed: number
  connection_details: { name: string }
  message_stats?: Stats
}

export interface User {
  name: string
  tags: string[]
  password_hash?: string
}

export interface Permission {
  user: string
  vhost: string
  configure: string
  write: string
  read: string
}

export interface Vhost extends Lengths {
  name: string
  description: string
  default_queue_type: string
  mqtt_retained_messages?: number
  mqtt_sessions?: number
}

export interface Policy extends Named {
  pattern: string
  "apply-to": string
  priority: number
  definition: Table
}

export interface PolicyNames {
  policy: string | null
  operator_policy: string | null
}

export interface Effect extends Named {
  before: PolicyNames
  after: PolicyNames
  error?: string
  messages?: number
  messages_at_risk?: number
  message_ttl?: number
  queue_expires?: number
  groups?: { name: string; unread: number }[]
  dead_letters?: boolean
  dead_letter_exchange?: string
  dead_letter_exchange_exists?: boolean
  compacts?: boolean
}

export interface DryRun {
  messages: number
  messages_at_risk: number
  bytes: number
  streams: Effect[]
  queues: Effect[]
}

export interface ImportDryRun extends DryRun {
  sections: { name: string; count: number; replaced: number }[]
  warnings: string[]
  changes_own_password: boolean
  leaves_no_administrator: boolean
}

export interface DeadLetterTarget {
  queue: string
  /** Null if it could not be counted, and then `error` says why. */
  messages: number | null
  by_reason: Record<string, number>
  error?: string
}

export interface DeadLetterReport {
  exchange: string | null
  exchange_exists: boolean
  targets: DeadLetterTarget[]
}

export interface Unacked {
  id: string
  consumer_tag: string
  channel: string
  connection: string
  user: string
  held_ms: number
}

export interface AuditEvent {
  time: number
  node: string
  event: string
  user: string
  source: string
  vhost: string | null
  details: Table
}

/** A member is null where the broker cannot tell it, as for a queue that has been deleted. */
export interface Damage {
  node: string
  vhost: string | null
  queue: string | null
  first_offset: number | null
  last_offset: number | null
  messages: number | null
  time: number
  file: string
}

export interface Parameter<T = Table> extends Named {
  value: T
}

/** Of a shovel or a mirror. */
export interface BridgeStatus extends Named {
  node: string
  state: string
  reason?: string
  src_uri?: string
  src_queue?: string
  src_exchange?: string
  src_stream?: string
  dest_uri?: string
  dest_queue?: string
  dest_exchange?: string
  dest_stream?: string
  forwarded?: number
  lag?: number
}

export interface FederationLink {
  id: string
  vhost: string
  node: string
  upstream: string
  type: "exchange" | "queue"
  exchange?: string
  queue?: string
  uri: string
  status: string
  error?: string
  forwarded: number
}

export interface MigratedQueue extends Named {
  left: number
  error?: string
  reason?: string
}

export interface Migration {
  source: string
  state: string
  error?: string
  moved: number
  rate: number
  left?: number
  seconds_left?: number
  queues: MigratedQueue[]
  left_alone: MigratedQueue[]
  left_out: string[]
  waits_for: string[]
}
